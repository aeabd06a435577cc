// Starts the wasm module that the first message names, and hands it the messages that arrived
// meanwhile.

const crash = (error) => postMessage([0, String(error)]);
addEventListener("error", (event) => crash(event.message));
addEventListener("unhandledrejection", (event) => crash(event.reason));

self.onmessage = async ({ data: [name, compiled] }) => {
  const waiting = [];
  self.onmessage = (event) => waiting.push(event);
  const { default: init } = await import(`./${name}.js`);
  await init({ module_or_path: compiled });
  waiting.forEach((event) => self.onmessage(event));
};
