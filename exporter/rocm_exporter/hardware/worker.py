"""The worker process: answers each request of the sampler with one reading of the node."""

from rocm_exporter.hardware.node_reader import NodeReader
from rocm_exporter.hardware.wire import answer_requests


def main(channel: str, progress: str) -> None:
    answer_requests(channel, progress, lambda mark: NodeReader(mark).read)
