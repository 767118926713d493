"""Bit rates and sample points as a controller's time quanta, for the adapters that are given those."""

import can

from ..errors import CanwardenError
from .link import LinkSettings

CLASSIC_SAMPLE_POINT, FD_SAMPLE_POINT = 0.875, 0.8


def bit_timing(settings: LinkSettings, clock_hz: int, fd: bool) -> can.BitTiming | can.BitTimingFd:
    if not settings.bitrate:
        raise CanwardenError(f"{settings.channel}: its bit timing depends on the bit rate; give --bitrate")
    percent = 100 * (settings.sample_point or (FD_SAMPLE_POINT if fd else CLASSIC_SAMPLE_POINT))
    data_percent = 100 * (settings.data_sample_point or FD_SAMPLE_POINT)
    try:
        if fd:
            data_bitrate = settings.data_bitrate or settings.bitrate
            return can.BitTimingFd.from_sample_point(clock_hz, settings.bitrate, percent, data_bitrate, data_percent)
        return can.BitTiming.from_sample_point(clock_hz, settings.bitrate, percent)
    except ValueError as error:
        raise CanwardenError(
            f"{settings.channel}: its {clock_hz / 1e6:g} MHz clock cannot make that bit timing; "
            "check the bit rates and sample points"
        ) from error
