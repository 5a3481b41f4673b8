"""Notes when each board was at work, and with which firmware and driver."""

from collections.abc import Sequence

from msgspec.structs import replace

from rocm_exporter.history.report import ListedBoard, Stay

LONGEST_PAUSE_SECONDS = 600  # a stay goes on through a reboot, or a small step of the clock
MAX_STAYS = 64  # of a board; the fleet service keeps the older ones


def stays_of(board: ListedBoard) -> tuple[Stay, ...]:
    """Release 0.2 noted only when it first and last saw a board."""
    if board.stays or board.last_seen is None:
        return board.stays
    return (Stay(start=board.first_seen, end=board.last_seen, address=board.address),)


def extended(board: ListedBoard, wall: float, watched_seconds: float) -> tuple[Stay, ...]:
    """Call it before `last_seen` is set. This run has watched it for that long since then."""
    info, stays = board.info, stays_of(board)
    versions = {"vbios": info.vbios_version, **dict(sorted(board.firmware.items()))}
    new = Stay(
        start=wall,
        end=wall,
        address=board.address,
        firmware=", ".join(f"{name} {version}" for name, version in versions.items() if version),
        driver=info.driver_version or "",
    )
    if stays and abs(wall - watched_seconds - stays[-1].end) <= LONGEST_PAUSE_SECONDS:
        last = stays[-1]
        if replace(last, start=wall, end=wall) == new:
            return *stays[:-1], replace(last, end=max(wall, last.start))
    return (*stays, new)[-MAX_STAYS:]


def nearest_stay(stays: Sequence[Stay], time: float) -> Stay | None:
    """A fault may come just before a board first answers, or just after it last did."""
    return min(stays, key=lambda stay: max(stay.start - time, time - stay.end), default=None)
