"""The columns of an evaluation's tables. The terminal and the page explain them in the same words."""

from typing import NamedTuple


class Metric(NamedTuple):
    figure: str  # its name in the JSON
    heading: str  # one that ends in % shows a share
    style: str
    meaning: str

    def cell(self, value: float | None) -> str:
        return "-" if value is None else format(100 * value if self.heading.endswith("%") else value, self.style)


CAUGHT = "attacks during which the alarm was on, of those that count"
OF_ALARMS = (
    Metric("mean_delay_ms", "delay ms", ".0f", "the mean time from the start of an attack to its alarm"),
    Metric("named_share", "named %", ".1f", "catches whose first event names a forged signal or frame id"),
    Metric("precision", "precision %", ".1f", "steps in alarm that were under attack, rather than clean"),
    Metric("recall", "recall %", ".1f", "steps under attack that were in alarm"),
    Metric("f1", "F1 %", ".1f", "the harmonic mean of precision and recall"),
    Metric("plain_f1", "rule F1 %", ".1f", "the F1 of the plain rule, on the same steps"),
    Metric("false_alarms_per_hour", "false/h", ".1f", "alarms that start in clean time, for each hour of it"),
    Metric("roc_area", "ROC area", ".4f", "of the model's raw score alone; 0.5 is chance and 1 is perfect"),
    Metric("pr_area", "PR area", ".4f", "the average precision of the same score"),
)
OF_SPEED = (
    Metric("flag_accuracy", "flags right %", ".2f", "rows in which each of the four wheels is rightly trusted or not"),
    Metric("speed_share", "has speed %", ".1f", "rows under attack that still give a speed"),
    Metric("moved_rms_kph", "speed moved km/h", ".2f", "the RMS distance of that speed from the unforged run's"),
    Metric("squared_error_kph2", "error (km/h)^2", ".3f", "the mean squared error of all rows against the true speed"),
    Metric("clean_alarm_share", "idle alarm %", ".2f", "clean rows between the attacks that are in alarm"),
)
MEANINGS = {"caught": CAUGHT} | {column.heading: column.meaning for column in (*OF_ALARMS, *OF_SPEED)}
