"""The stock pipeline that canwarden is measured against, as fast as its parts allow.

    python benchmarks/baseline.py LOG DBC MODEL CSV KPH_PER_UNIT FL FR RL RR

python-can's reader, cantools' decode, a numpy window, the published 90 x 4 RNN in float TFLite, the published weighted
average, and a CSV line. Foreign ids are not decoded, and nothing is allocated for the window. It has no alarm, no
checks on the frames and no brake signal, which all favour it. Wheels are named as MESSAGE.SIGNAL.
"""

# ruff: noqa: E402
import sys

# Where asammdf is installed, python-can imports it and pandas. That would add a second and 60 MB that are not its due.
sys.modules["asammdf"] = None

import can
import cantools
import numpy as np
from ai_edge_litert.interpreter import Interpreter

from canwarden.edge.wheels.published_recovery import make_recovery

STEPS = 90
CLASS_MASKS = (0, 1, 2, 4, 8, 3, 5, 9, 6, 10, 12, 7, 11, 13, 14)
FLAGS = [",".join(str(mask >> wheel & 1) for wheel in range(4)) for mask in CLASS_MASKS]


def make_update(dbc, model, kph_per_unit, wheels, write):
    """The ids that it needs, and a function of a frame's time, id and data that calls `write` with each CSV line."""
    database = cantools.database.load_file(dbc, strict=False)
    messages = {}
    for wheel, name in enumerate(wheels):
        message_name, signal = name.split(".")
        message = database.get_message_by_name(message_name)
        messages.setdefault(message.frame_id, (message.decode, []))[1].append((wheel, signal))
    closing_id = list(messages)[-1]

    interpreter = Interpreter(model_path=str(model), num_threads=1)
    interpreter.allocate_tensors()
    x, y = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]
    set_tensor, invoke, scores = interpreter.set_tensor, interpreter.invoke, interpreter.tensor(y)
    # Each sample is stored twice, so that the last 90 always lie side by side and none is ever moved.
    ring = np.zeros((2 * STEPS, 4), np.float32)
    windows = [ring[None, at + 1 : at + 1 + STEPS] for at in range(STEPS)]
    copies = [ring[at::STEPS] for at in range(STEPS)]
    recover, speeds, at = make_recovery("paper"), [0.0] * 4, 0

    def update(time_s, can_id, data):
        nonlocal at
        decode, signals = messages[can_id]
        values = decode(data, decode_choices=False)
        for wheel, signal in signals:
            speeds[wheel] = values[signal] * kph_per_unit
        if can_id != closing_id:
            return
        copies[at][:] = speeds
        set_tensor(x, windows[at])
        at = (at + 1) % STEPS
        invoke()
        best = int(scores().argmax())
        fl, fr, rl, rr = speeds
        kph = recover(CLASS_MASKS[best], False, fl, fr, rl, rr)
        write(
            f"{time_s:.6f},{'attack' if best else 'ok'},{FLAGS[best]},{kph:.3f},{fl:.3f},{fr:.3f},{rl:.3f},{rr:.3f}\n"
        )

    return frozenset(messages), update


def main(log, dbc, model, csv, kph_per_unit, *wheels):
    with open(csv, "w") as file, can.LogReader(log) as reader:
        file.write("time,state,fl,fr,rl,rr,speed_kph,fl_kph,fr_kph,rl_kph,rr_kph\n")
        ids, update = make_update(dbc, model, float(kph_per_unit), wheels, file.write)
        for message in reader:
            if message.arbitration_id in ids:
                update(message.timestamp, message.arbitration_id, message.data)


if __name__ == "__main__":
    main(*sys.argv[1:])
