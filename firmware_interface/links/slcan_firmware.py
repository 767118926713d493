"""How slcan firmwares differ. Each is told by its answer to the command V."""

import re
from dataclasses import dataclass

import can

from ..errors import CanwardenError
from .link import LinkSettings
from .timing import bit_timing

# S7 is one rate or the other, by the firmware.
RATE_CODES = {10_000: 0, 20_000: 1, 50_000: 2, 100_000: 3, 125_000: 4, 250_000: 5, 500_000: 6}
RATE_CODES |= {750_000: 7, 800_000: 7, 1_000_000: 8, 83_300: 9}
DATA_RATE_CODES = {1_000_000: 1, 2_000_000: 2, 4_000_000: 4, 5_000_000: 5}


def check_rates(settings: LinkSettings) -> None:
    if settings.bitrate not in (None, *RATE_CODES) or settings.data_bitrate not in (None, *DATA_RATE_CODES):
        raise CanwardenError(
            f"{settings.channel}: slcan has no such rate; give --bitrate one of "
            f"{', '.join(map(str, sorted(RATE_CODES)))}, and for CAN FD --data-bitrate one of "
            f"{', '.join(map(str, DATA_RATE_CODES))}"
        )


@dataclass(frozen=True)
class Firmware:
    version: str  # empty if it gave none

    @property
    def is_canable_2_5(self) -> bool:
        return self.version.startswith("+Board:")

    @property
    def is_stock_canable(self) -> bool:
        """It answers no other command, has no L, and its O undoes M1 (can_enable in its src/can.c)."""
        return "normaldotcom" in self.version

    @property
    def keeps_silent_mode(self) -> bool:
        """Whether M1 holds through O. An answer to M1 proves nothing: to others M sets a filter, or O undoes it."""
        return self.is_canable_2_5 or self.version.startswith("WeAct")

    @property
    def s7_bitrate(self) -> int:
        """Lawicel's is 800 kbit/s. The stock CANable, its forks and WeAct's first two releases differ."""
        return 750_000 if re.search(r"/canable|^WeAct.*V1\.0\.0\.[12](?!\d)", self.version) else 800_000

    def _timing_commands(self, settings: LinkSettings) -> list[bytes]:
        clock = re.search(r"Clock: (\d+)", self.version)
        if not (self.is_canable_2_5 and clock):
            raise CanwardenError(
                f"{settings.channel}: over slcan, only CANable 2.5 firmware is given sample points; leave them out"
            )
        timing = bit_timing(settings, int(clock[1]) * 1_000_000, fd=bool(settings.data_bitrate))
        phases = {b"s": "nom_", b"y": "data_"} if isinstance(timing, can.BitTimingFd) else {b"s": ""}
        return [
            letter + b",".join(b"%d" % timing[phase + name] for name in ("brp", "tseg1", "tseg2", "sjw"))
            for letter, phase in phases.items()
        ]

    def rate_commands(self, settings: LinkSettings) -> list[bytes]:
        if settings.sample_point or settings.data_sample_point:
            return self._timing_commands(settings)
        commands = []
        if settings.bitrate:
            if RATE_CODES[settings.bitrate] == 7 and settings.bitrate != self.s7_bitrate:
                raise CanwardenError(
                    f"{settings.channel}: its firmware has {self.s7_bitrate} bit/s in place of {settings.bitrate}; "
                    "use another adapter"
                )
            commands = [b"S%d" % RATE_CODES[settings.bitrate]]
        elif timing := settings.options.get("timing"):
            commands = [b"s%02X%02X" % (timing.btr0, timing.btr1)]
        if settings.data_bitrate:
            if self.is_stock_canable and settings.data_bitrate not in (2_000_000, 5_000_000):
                raise CanwardenError(f"{settings.channel}: its firmware has only --data-bitrate 2000000 and 5000000")
            commands.append(b"Y%d" % DATA_RATE_CODES[settings.data_bitrate])
        return commands
