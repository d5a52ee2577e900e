"""Runs a Ray cluster of two one-core nodes, and prints its address and the process id of the second node's raylet.

`ray start` would look up the machine's external address, and listen there.
"""

import signal

from ray.cluster_utils import Cluster

cluster = Cluster()
cluster.add_node(node_ip_address="127.0.0.1", include_dashboard=False)
second = cluster.add_node(node_ip_address="127.0.0.1")
print(cluster.address, second.all_processes["raylet"][0].process.pid, flush=True)
signal.pause()
