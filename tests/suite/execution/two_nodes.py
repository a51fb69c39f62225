"""Run e.toml on two loopback nodes, and kill the one with the workers once a run is waiting."""

import subprocess
import sys
import time
from pathlib import Path

from pessibench.suite.execution.cluster import on_loopback

with on_loopback():
    from ray.cluster_utils import Cluster

    quiet = {"resources": {"TPU": 0}, "include_dashboard": False, "object_store_memory": 2**27}
    quick = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 500}
    cluster = Cluster()
    try:
        cluster.add_node(num_cpus=1, _system_config=quick, **quiet)
        doomed = cluster.add_node(num_cpus=1, **quiet)
        command = Path(sys.executable).with_name("pessibench")
        driver = subprocess.Popen([command, "run", "e.toml", "--address", cluster.address])
        while len(list(Path().glob("waiting-*"))) < 2 and driver.poll() is None:
            time.sleep(0.1)
        Path("troubled.py").unlink()  # so workers can have it from the driver alone
        cluster.remove_node(doomed, allow_graceful=False)
        Path("go").touch()
        sys.exit(driver.wait())
    finally:
        cluster.shutdown()
