"""The NICs' worker process. It imports little, since it costs memory on each node that has NICs."""

from rocm_exporter.hardware.wire import answer_requests
from rocm_exporter.network.reader import NetworkReader


def main(channel: str, progress: str) -> None:
    answer_requests(channel, progress, lambda mark: NetworkReader(mark).read)
