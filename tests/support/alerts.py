"""A Prometheus server that scrapes a job, and evaluates the example alert rules on it."""

import json
import re
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from support.servers.process import HOST, TOOLS, free_ports, made, program, running

RULES = Path(__file__).parents[2] / "examples/alerts.yaml"


class Alerts:
    def __init__(self, address):
        self.address = address

    def ask(self, route):
        url = f"http://{self.address}/api/v1/{route}"
        with build_opener(ProxyHandler({})).open(url, timeout=60) as reply:
            return json.load(reply)["data"]

    def firing(self):
        alerts = self.ask("alerts")["alerts"]
        return {alert["labels"]["alertname"] for alert in alerts if alert["state"] == "firing"}

    def have_seen_the_job(self):
        """Whether a few scrapes, and so a few evaluations, have happened."""
        return self.ask("query?query=count_over_time(calve_ready[1m])%3E2")["result"]


@contextmanager
def watching(target, folder):
    """Scrapes the address `target`. Each rule waits for a second where it would for minutes."""
    folder, address = made(folder / "prometheus"), f"{HOST}:{free_ports(1)[0]}"
    (folder / "rules.yaml").write_text(re.sub(r"for: \d+m", "for: 1s", RULES.read_text()))
    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "500ms"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [{"job_name": "calve", "static_configs": [{"targets": [target]}]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(settings))
    command = [program("prometheus", TOOLS / "prometheus/bin"), f"--web.listen-address={address}"]
    alerts = Alerts(address)
    with running("Prometheus", command, folder, alerts.have_seen_the_job):
        yield alerts
