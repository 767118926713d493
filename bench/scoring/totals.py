"""The sums that scoring keeps, and the figures that follow from them."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


@dataclass
class Score:
    """Sums over one run, which add up over several. A figure is None where there is nothing to measure it on."""

    steps: int = 0
    right_steps: int = 0  # by the flags where the forged wheels are known, else by the alarm
    right_alarm_steps: int = 0
    attacks: int = 0
    caught: int = 0
    harmless: int = 0  # attacks too small to count
    delay_s: float = 0.0
    named: int = 0  # catches whose first event names a forged signal and at most one honest one, or a forged id
    nameable: int = 0
    attacked_steps: int = 0
    attacked_alarm_steps: int = 0
    harmed_steps: int = 0  # under an attack that counts, from when it does
    harmed_alarm_steps: int = 0
    clean_s: float = 0.0
    clean_steps: int = 0
    clean_alarm_steps: int = 0
    clean_flagged_steps: int = 0
    false_alarms: int = 0
    speed_steps: int = 0  # attacked, and with a speed
    moved_steps: int = 0
    moved_squares: float = 0.0
    error_steps: int = 0
    error_squares: float = 0.0
    # Wheel rows by true class and by class given, where the forged wheels are known.
    confusion: np.ndarray = field(default_factory=lambda: np.zeros((16, 16), int))

    def __add__(self, other: "Score") -> "Score":
        return Score(*(getattr(self, each.name) + getattr(other, each.name) for each in fields(self)))

    @property
    def accuracy(self) -> float | None:
        return _share(self.right_steps, self.steps)

    @property
    def precision(self) -> float | None:
        return _share(self.harmed_alarm_steps, self.harmed_alarm_steps + self.clean_alarm_steps)

    @property
    def recall(self) -> float | None:
        return _share(self.harmed_alarm_steps, self.harmed_steps)

    @property
    def f1(self) -> float | None:
        whole = self.harmed_steps + self.harmed_alarm_steps + self.clean_alarm_steps
        return _share(2 * self.harmed_alarm_steps, whole) if self.harmed_steps else None

    @property
    def mean_delay_ms(self) -> float | None:
        return _share(1000 * self.delay_s, self.caught)

    @property
    def moved_rms_kph(self) -> float | None:
        """How far the attacks moved the recovered speed from that of the clean run."""
        return (self.moved_squares / self.moved_steps) ** 0.5 if self.moved_steps else None

    @property
    def squared_error(self) -> float | None:
        """The mean over all rows, against the reference speed, in (km/h) squared."""
        return _share(self.error_squares, self.error_steps)

    def figures(self, wheels: bool = True) -> dict[str, Any]:
        common = {
            "steps": self.steps,
            "accuracy": self.accuracy,
            "alarm_accuracy": _share(self.right_alarm_steps, self.steps),
            "precision": self.precision if self.harmed_steps else None,
            "recall": self.recall,
            "f1": self.f1,
            "attacks": self.attacks,
            "caught": self.caught,
            "harmless": self.harmless,
            "mean_delay_ms": self.mean_delay_ms,
            "named_share": _share(self.named, self.nameable),
            "attacked_alarm_share": _share(self.attacked_alarm_steps, self.attacked_steps),
            "clean_hours": self.clean_s / 3600,
            "false_alarms": self.false_alarms,
            "false_alarms_per_hour": _share(3600 * self.false_alarms, self.clean_s),
            "clean_alarm_share": _share(self.clean_alarm_steps, self.clean_steps),
        }
        of_wheels = {
            "flag_accuracy": _share(int(self.confusion.trace()), int(self.confusion.sum())),
            "clean_flagged_share": _share(self.clean_flagged_steps, self.clean_steps),
            "speed_share": _share(self.speed_steps, self.attacked_steps),
            "moved_rms_kph": self.moved_rms_kph,
            "squared_error_kph2": self.squared_error,
        }
        return common | of_wheels if wheels else common
