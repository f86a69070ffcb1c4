"""Writes a seed for the frames' target: two agents form a job, and make and delete channels."""

import sys

from peers import agent

VERTICES = [("gpu0", "gpu"), ("cpu0", "cpu"), ("eth0", "nic"), ("net", "network")]
EDGES = [("gpu0", "cpu0", "pcie"), ("cpu0", "eth0", "pcie"), ("eth0", "net", "network")]
GRAPH = {
    "format": "mgi-topology",
    "version": 1,
    "vertices": [{"id": name, "kind": kind, "uuid": "GPU-1"} for name, kind in VERTICES],
    "edges": [
        {"from": a, "to": b, "kind": kind, "gb_per_s": 9}
        for one, other, kind in EDGES
        for a, b in [(one, other), (other, one)]
    ],
}


def send(client, opcode, body):
    sys.stdout.buffer.write(bytes([client]) + agent.frame(opcode, body))


for rank in range(2):
    nic = {"nic": "eth0", "rdma": True, "address": "[::1]:9", "network": "net", "near": True}
    endpoints = [{"gpu": 0, "sms": 9, "uuid": "1"}, {}]
    peer_info = {"host": f"h{rank}", "local": "@x", "nics": [nic], "endpoints": endpoints}
    send(rank, agent.REPORT, {"host": f"h{rank}", "graph": GRAPH, "stands_alone": rank == 1})
    send(
        rank,
        agent.JOIN,
        {"job": "j", "rank": rank, "size": 2, "peer_info": peer_info, "secret": ""},
    )
send(0, agent.CREATE, {"channel": 1, "wants_tables": True})
send(1, agent.CREATE, {"channel": 2, "wants_tables": True, "sources": [0], "destinations": [1, 2]})
for opcode in (agent.HEARTBEAT, agent.STATUS, agent.DELETE, agent.ERROR):
    send(1, opcode, {"channel": 2})
