"""Opening a Kvaser, PEAK or Vector adapter to listen only.

python-can asks each for its silent mode, and goes on the bus whether or not that worked. These check it first.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import can

from .link import ACK_HINT, CannotListenOnly, LinkDown

KVASER_CAN_BE_SILENT = 0x0020_0000  # canCHANNEL_CAP_SILENT_MODE in canlib.h


def _in_use(name: str) -> CannotListenOnly:
    return CannotListenOnly(
        f"{name}: another program controls the channel, so it cannot be made listen-only; close that, or, {ACK_HINT}"
    )


def _kvaser(name: str, options: dict[str, Any]) -> can.BusABC:
    from can.interfaces.kvaser import canlib, constants

    channel, abilities = int(options["channel"]), ctypes.c_uint32()
    canlib.canGetChannelData(
        channel, constants.canCHANNELDATA_CHANNEL_CAP, ctypes.byref(abilities), ctypes.sizeof(abilities)
    )
    if not abilities.value & KVASER_CAN_BE_SILENT:
        raise CannotListenOnly(f"{name}: this model has no silent mode; use another adapter, or, {ACK_HINT}")
    try:
        flags = constants.canOPEN_REQUIRE_INIT_ACCESS | constants.canOPEN_ACCEPT_VIRTUAL
        canlib.canClose(canlib.canOpenChannel(channel, flags))
    except can.CanError as error:
        raise _in_use(name) from error
    return can.Bus(ignore_config=True, **options)


def _pcan(name: str, options: dict[str, Any]) -> can.BusABC:
    from can.interfaces.pcan import PcanBus, basic

    refusal = CannotListenOnly(f"{name}: the driver does not confirm listen-only mode; update it, or, {ACK_HINT}")
    unsupported = (basic.PCAN_ERROR_ILLPARAMTYPE, basic.PCAN_ERROR_ILLPARAMVAL, basic.PCAN_ERROR_ILLOPERATION)

    class SilentPcanBus(PcanBus):
        @property
        def state(self) -> can.BusState:
            return can.BusState.PASSIVE

        @state.setter
        def state(self, _: can.BusState) -> None:  # set just before the channel is initialized
            status = self.m_objPCANBasic.SetValue(self.m_PcanHandle, basic.PCAN_LISTEN_ONLY, basic.PCAN_PARAMETER_ON)
            if status in unsupported:
                raise refusal
            if status != basic.PCAN_ERROR_OK:
                raise LinkDown(f"{name}: PCAN-Basic error {status:#x}; check the plug, and close other programs")

    bus = SilentPcanBus(**options)
    status, value = bus.m_objPCANBasic.GetValue(bus.m_PcanHandle, basic.PCAN_LISTEN_ONLY)
    if status != basic.PCAN_ERROR_OK or not value:
        bus.shutdown()
        raise refusal
    return bus


def _vector(name: str, options: dict[str, Any]) -> can.BusABC:
    from can.interfaces.vector import VectorBus

    class SilentVectorBus(VectorBus):
        def set_filters(self, filters: Any = None) -> None:  # the last step before the channel is activated
            if self.permission_mask != self.mask:  # no init access
                self.shutdown()
                raise _in_use(name)
            super().set_filters(filters)

    return SilentVectorBus(**options)


# Each takes the link's name for errors, and the arguments for `can.Bus`.
SILENT_OPENERS: dict[str, Callable[[str, dict[str, Any]], can.BusABC]] = {
    "kvaser": _kvaser,
    "pcan": _pcan,
    "vector": _vector,
}
