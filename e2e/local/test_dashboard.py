"""The chart's Grafana dashboard, against a real Prometheus that scrapes a daemon."""

import json
import re
import tempfile
from pathlib import Path
from urllib.parse import urlencode

from common.support import DEPLOY, Json, fetch, simulator, spawn, until
from common.wire import CallFailed
from rig import Case

METRICS = "127.0.0.1:8011"
PROMETHEUS = "127.0.0.1:9090"
DASHBOARD = json.loads((DEPLOY / "chart/files/dashboard.json").read_text())
SIZE, OTHER_SIZE = "Standard_DC2as_v5", "Standard_DC4as_v5"


def series(query: str) -> list[Json]:
    """Those of the answer that Grafana could draw."""
    query = query.replace("$node", METRICS).replace("$__rate_interval", "5m")
    answer = json.loads(fetch(f"http://{PROMETHEUS}/api/v1/query?{urlencode({'query': query})}"))
    return [it for it in answer["data"]["result"] if it["value"][1] != "NaN"]


class Dashboard(Case):
    def start_prometheus(self) -> None:
        home = Path(self.enterContext(tempfile.TemporaryDirectory(dir="/run")))
        job = {"job_name": "peerpod-azure", "static_configs": [{"targets": [METRICS]}]}
        config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}
        (home / "config.yaml").write_text(json.dumps(config))
        options = [f"--config.file={home}/config.yaml", f"--storage.tsdb.path={home}/data"]
        process = spawn("prometheus", "prometheus", *options, f"--web.listen-address={PROMETHEUS}")
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)

    def test_every_query_returns_data(self) -> None:
        self.start_prometheus()
        sizes = f"{SIZE},{OTHER_SIZE}"
        node = self.add_node(
            "node-2", METRICS_ADDR=METRICS, WARM_VMS="1", AZURE_INSTANCE_SIZES=sizes
        )
        ready = 'peerpod_warm_vms{state="ready"} == 1'

        def has_a_warm_vm() -> bool:
            try:
                return bool(series(ready))
            except OSError:  # Prometheus is still starting.
                return False

        until("Prometheus has seen the pool full", has_a_warm_vm)
        sandboxes = [self.pod(name, node) for name in ("warm", "cold", "next", "short", "refused")]
        warm, cold, next_cold, short, refused = sandboxes
        warm.start()
        simulator("/faults", "POST", {"operation": "vm.put", "do": "throttle", "shape": "compute"})
        cold.start(machine_type=OTHER_SIZE)
        # A quantile needs a start between two scrapes of its histogram.
        until("it is scraped", lambda: series('peerpod_start_seconds_count{phase!="total"} > 0'))
        next_cold.start(machine_type=OTHER_SIZE)
        simulator("/scenario", "PATCH", {"shortages": [{"size": OTHER_SIZE}]})
        self.addCleanup(simulator, "/scenario", "PATCH", {"shortages": []})
        self.assertRaises(CallFailed, short.start, machine_type=OTHER_SIZE)
        self.assertRaises(CallFailed, refused.start, machine_type="Standard_Unlisted")

        queries = [it["expr"] for panel in DASHBOARD["panels"] for it in panel.get("targets", [])]
        self.assertEqual(len(queries), json.dumps(DASHBOARD).count('"expr"'), "a panel is nested")
        for query in queries:
            until(f"there is data for {query}", lambda query=query: series(query), timeout=30)
        (variable,) = [it for it in DASHBOARD["templating"]["list"] if it["name"] == "node"]
        ((metric, label),) = re.findall(r"label_values\((\w+), (\w+)\)", variable["query"])
        self.assertEqual([it["metric"][label] for it in series(metric)], [METRICS])

        # A cordoned node keeps no warm VMs.
        self.api.patch(node.url, spec={"unschedulable": True})
        self.finish(*sandboxes)
