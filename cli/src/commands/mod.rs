//! One module for each command.

mod compact;
mod completions;
mod create;
mod diff;
mod drop;
mod expire;
mod fix_times;
mod ingest;
mod inspect;
mod job;
mod list;
mod read;
mod refs;
#[cfg(feature = "sql")]
mod sql;
mod verify;
mod view;
mod wait;

use calve_core::Error;
use tokio::runtime::Builder;

use crate::Failure;
use crate::args::Args;

#[derive(clap::Subcommand)]
pub enum Command {
    Create(create::Create),
    Ingest(Box<ingest::Ingest>),
    Replay(Box<ingest::Replay>),
    Wait(wait::Wait),
    Read(read::Read),
    #[cfg(feature = "sql")]
    Sql(sql::Sql),
    Compact(compact::Compact),
    Inspect(inspect::Inspect),
    Diff(diff::Diff),
    Verify(verify::Verify),
    View(view::View),
    List(list::List),
    Job(job::Job),
    Tag(refs::Tag),
    Branch(refs::Branch),
    Rollback(refs::Rollback),
    Expire(expire::Expire),
    FixTimes(fix_times::FixTimes),
    Drop(drop::DropTable),
    Completions(completions::Completions),
}

/// Huge pages save a large query up to an eighth of its time, and cost about 25 MB. So only queries
/// use huge pages.
#[cfg(target_os = "linux")]
fn choose_page_size(command: &Command) {
    match command {
        Command::Read(read) if !read.follows() => {}
        #[cfg(feature = "sql")]
        Command::Sql(_) => {}
        // If the kernel refuses, the process only takes more memory.
        _ => _ = nix::sys::prctl::set_thp_disable(true),
    }
}

pub fn run(args: Args) -> Result<(), Failure> {
    #[cfg(target_os = "linux")]
    choose_page_size(&args.command);
    let run_on = |mut runtime: Builder, args| {
        let runtime = runtime.enable_all().max_blocking_threads(32).build();
        runtime.map_err(Error::from_io)?.block_on(dispatch(args))
    };
    // DataFusion runs a query on the runtime's threads, and recurses over the query's trees on
    // those threads' stacks.
    #[cfg(feature = "sql")]
    if let Command::Sql(_) = args.command {
        const STACK_BYTES: usize = 256 << 20;
        let mut runtime = Builder::new_multi_thread();
        runtime.thread_stack_size(STACK_BYTES);
        let thread = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn(move || run_on(runtime, args));
        return thread
            .map_err(Error::from_io)?
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
    run_on(Builder::new_current_thread(), args)
}

async fn dispatch(Args { command, global }: Args) -> Result<(), Failure> {
    match command {
        Command::Create(command) => Ok(command.run(&global).await?),
        Command::Ingest(command) => Ok(command.run(&global).await?),
        Command::Replay(command) => Ok(command.run(&global).await?),
        Command::Wait(command) => Ok(command.run(&global).await?),
        Command::Drop(command) => Ok(command.run(&global).await?),
        Command::FixTimes(command) => Ok(command.run(&global).await?),
        Command::Job(command) => Ok(command.run(&global).await?),
        Command::Compact(command) => command.run(&global).await,
        Command::Tag(command) => Ok(command.run(&global).await?),
        Command::Branch(command) => Ok(command.run(&global).await?),
        Command::Rollback(command) => Ok(command.run(&global).await?),
        Command::Expire(command) => command.run(&global).await,
        Command::Read(command) => command.run(&global).await,
        #[cfg(feature = "sql")]
        Command::Sql(command) => command.run(&global).await,
        Command::Completions(command) => command.run(),
        Command::Inspect(command) => command.run(&global).await,
        Command::Diff(command) => command.run(&global).await,
        Command::Verify(command) => command.run(&global).await,
        Command::View(command) => command.run(&global).await,
        Command::List(command) => command.run(&global).await,
    }
}

/// Fails if some manifests could not be read. A command calls this after printing what it could.
fn check_damage(damage: &[String]) -> Result<(), Failure> {
    let Some(first) = damage.first() else { return Ok(()) };
    let error = Error::corrupt(format!("the answer is incomplete: {first}"));
    Err(error.with_hint("`calve verify` lists every damaged file.").into())
}
