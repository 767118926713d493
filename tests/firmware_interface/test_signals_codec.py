"""Our compiled decoders and our encoder, against cantools."""

import random
from dataclasses import replace

import pytest
from cantools.database import Message, Signal

from canwarden.firmware_interface.signals import SignalSpec, compile_decoder


@pytest.mark.parametrize("seed", range(20))
def test_any_layout_decodes_as_in_cantools_and_survives_a_round_trip(seed):
    rng = random.Random(seed)
    for _ in range(25):
        size, order, signed = rng.choice((2, 5, 8, 24)), rng.choice(("little", "big")), rng.random() < 0.5
        bits = rng.randint(2, min(32, 8 * size))
        first = rng.randint(0, 8 * size - bits)
        start = first if order == "little" else first // 8 * 8 + 7 - first % 8
        spec = SignalSpec(
            name="M.S", key=1, message_bytes=size, start_bit=start, bits=bits, byte_order=order, signed=signed
        )
        theirs = Message(1, "M", size, [Signal("S", start, bits, f"{order}_endian", signed)])
        decode, payload, raw = compile_decoder([spec]), rng.randbytes(size), rng.randint(*spec.raw_range)
        assert decode(payload) == decode(payload + b"\xff") == (theirs.decode(payload)["S"],)
        assert decode(payload[:-1]) is None
        changed = spec.with_raw(payload, raw)
        assert theirs.decode(changed)["S"] == raw and spec.with_raw(changed, decode(payload)[0]) == payload
        assert SignalSpec.from_json(spec.to_json()) == spec


def test_a_relative_field_is_added_and_is_the_one_that_is_forged():
    axle = SignalSpec(name="M.S", key=1, message_bytes=3, start_bit=0, bits=16, byte_order="little", scale=1 / 256)
    offset = replace(axle, start_bit=16, bits=8, scale=1 / 16, offset=-7.8125, invalid_raws=(251, 252, 253, 254, 255))
    wheel = replace(axle, relative=offset, invalid_raws=(0xFE00, 0xFFFF))
    decode, payload = compile_decoder([SignalSpec.from_json(wheel.to_json())]), bytes([0, 50, 125 + 16])
    assert decode(payload) == (51 * 256,)
    assert decode(bytes([0, 50, 254])) == decode(bytes([0, 0xFE, 125])) == (0xFFFF,)
    assert wheel.with_raw(payload, 48 * 256) == bytes([0, 50, 125 - 32])
    assert wheel.with_raw(payload, 90 * 256) == bytes([0, 50, 250])
