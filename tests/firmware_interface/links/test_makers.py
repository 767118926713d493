"""python-can's own classes for Kvaser, PEAK, Vector and Seeed adapters, over stand-ins for the makers' drivers."""

import os
import pty
import time
import tty
from collections import Counter
from unittest.mock import MagicMock

import can
import pytest
from can.interfaces.kvaser import canlib, constants
from can.interfaces.pcan import basic, pcan
from can.interfaces.vector import canlib as vector
from can.interfaces.vector import xldefine

from canwarden.firmware_interface.errors import CanwardenError
from canwarden.firmware_interface.links.link import CannotListenOnly, LinkRequest, LinkSettings, open_link
from canwarden.firmware_interface.links.python_can import PythonCanLink


def request(interface, channel="0", mode="listen", **settings):
    return LinkRequest(settings=LinkSettings(interface=interface, channel=channel, **settings), mode=mode)


class Canlib:
    """As vCanSetBusOutputControl in linuxcan's VCanFunctions.c: without init access it succeeds, and does nothing."""

    def __init__(self):
        self.abilities, self.owner, self.handles = 0x0020_0001, None, 0
        self.silent, self.modes_on_bus = False, set()

    def canGetNumberOfChannels(self, count):
        count._obj.value = 1

    def canGetChannelData(self, channel, item, buffer, size):
        if item == constants.canCHANNELDATA_CHANNEL_CAP:
            buffer._obj.value = self.abilities

    def canOpenChannel(self, channel, flags):
        if self.owner and flags & constants.canOPEN_REQUIRE_INIT_ACCESS:
            raise can.CanInitializationError("no access")
        self.handles += 1
        if not (self.owner or flags & constants.canOPEN_NO_INIT_ACCESS):
            self.owner = self.handles
        return self.handles

    def canClose(self, handle):
        self.owner = None if self.owner == handle else self.owner

    def canSetBusOutputControl(self, handle, mode):
        if handle == self.owner and self.abilities & 0x0020_0000:
            self.silent = mode == constants.canDRIVER_SILENT

    def canBusOn(self, handle):
        self.modes_on_bus.add("silent" if self.silent else "normal")


@pytest.fixture
def kvaser(monkeypatch):
    library = Canlib()
    others = ["canIoCtlInit", "canSetBusParams", "canSetAcceptanceFilter", "kvReadTimer", "canWriteSync", "canBusOff"]
    for name in [*others, *(name for name in vars(Canlib) if name.startswith("can"))]:
        monkeypatch.setattr(canlib, name, getattr(library, name, MagicMock()), raising=False)
    return library


@pytest.mark.parametrize(("mode", "on_bus"), [("listen", "silent"), ("ack", "normal")])
def test_a_kvaser_goes_on_the_bus_in_the_mode_asked_for(kvaser, mode, on_bus):
    open_link(request("kvaser", mode=mode)).close()
    assert kvaser.modes_on_bus == {on_bus}


@pytest.mark.parametrize(
    ("change", "cause"), [({"owner": "CanKing"}, "another program"), ({"abilities": 1}, "no silent mode")]
)
def test_a_kvaser_that_would_not_be_silent_stays_off_the_bus(kvaser, change, cause):
    vars(kvaser).update(change)
    with pytest.raises(CannotListenOnly, match=cause):
        open_link(request("kvaser"))
    assert not kvaser.modes_on_bus


@pytest.mark.parametrize("init_access", [True, False])
def test_a_vector_channel_is_activated_only_after_it_is_made_silent(monkeypatch, init_access):
    """xlOpenPort clears the permission mask's bits for channels that another program controls."""
    driver = MagicMock()
    driver.xlOpenPort = lambda port, name, mask, permission, *_: setattr(permission, "value", mask * init_access)
    monkeypatch.setattr(vector, "xldriver", driver)
    asked = request("vector", options={"_testing": True, "channel_index": 0})
    if init_access:
        open_link(asked).close()
        called = [name for name, _, _ in driver.mock_calls]
        assert called.index("xlCanSetChannelOutput") < called.index("xlActivateChannel")
        assert driver.xlCanSetChannelOutput.call_args[0][2] == xldefine.XL_OutputMode.XL_OUTPUT_MODE_SILENT
    else:
        with pytest.raises(CannotListenOnly, match="another program"):
            open_link(asked)
        assert driver.xlClosePort.called and not driver.xlActivateChannel.called


class PcanBasic:
    """The calls of PCANBasic in python-can's basic.py, which return a status and never raise."""

    def __init__(self):
        self.values, self.on_bus = {basic.PCAN_API_VERSION.value: b"4.9"}, None
        self.listen_only_status, self.forgets = basic.PCAN_ERROR_OK, False

    def SetValue(self, channel, parameter, value):
        status = self.listen_only_status if parameter is basic.PCAN_LISTEN_ONLY else basic.PCAN_ERROR_OK
        if status == basic.PCAN_ERROR_OK and not self.forgets:
            self.values[parameter.value] = value
        return status

    def GetValue(self, channel, parameter):
        return basic.PCAN_ERROR_OK, self.values.get(parameter.value, 0)

    def Initialize(self, channel, timing, *_):
        self.on_bus = timing
        return basic.PCAN_ERROR_OK

    InitializeFD = Initialize

    def Uninitialize(self, channel):
        self.on_bus = None


@pytest.fixture
def peak(monkeypatch):
    library = PcanBasic()
    monkeypatch.setattr(pcan, "PCANBasic", lambda: library)
    return library


@pytest.mark.parametrize("change", [{"listen_only_status": basic.PCAN_ERROR_ILLPARAMTYPE}, {"forgets": True}])
def test_a_pcan_that_does_not_take_listen_only_is_refused(peak, change):
    vars(peak).update(change)
    with pytest.raises(CannotListenOnly, match="--ack"):
        open_link(request("pcan", "PCAN_USBBUS1"))
    assert peak.on_bus is None


def test_a_pcan_runs_at_the_rates_asked_for(peak):
    with open_link(request("pcan", "PCAN_USBBUS1", bitrate=400_000)):
        assert can.BitTiming.from_registers(8_000_000, *divmod(peak.on_bus.value, 256)).bitrate == 400_000
        assert peak.values[basic.PCAN_LISTEN_ONLY.value] == basic.PCAN_PARAMETER_ON
    with open_link(request("pcan", "PCAN_USBBUS1", bitrate=500_000, data_bitrate=2_000_000, data_sample_point=0.7)):
        pairs = (pair.split("=") for pair in peak.on_bus.decode().split(", "))
        timing = can.BitTimingFd(**{name: int(value) for name, value in pairs})
    assert (timing.nom_bitrate, timing.nom_sample_point) == (500_000, 80)
    assert (timing.data_bitrate, timing.data_sample_point) == (2_000_000, 70)
    with pytest.raises(CanwardenError, match="cannot make that bit timing"):
        open_link(request("pcan", "PCAN_USBBUS1", bitrate=950_000))


def test_a_seeed_is_set_silent_and_hands_over_a_frame_without_waiting_for_the_next():
    adapter, port = pty.openpty()
    tty.setraw(port)
    with open_link(request("seeedstudio", os.ttyname(port), bitrate=250_000, options={"timeout": 60})) as link:
        setup = os.read(adapter, 20)
        assert (setup[3], setup[13]) == (0x05, 0x02)  # init_frame in python-can's seeedstudio.py
        os.write(adapter, bytes.fromhex("AA C2 2301 BEEF 55"))
        started_s = time.monotonic()
        assert [frame[1:] for frame in link.read(0.01)] == [(0x123, b"\xbe\xef")]
        assert time.monotonic() - started_s < 59
    os.close(adapter)
    os.close(port)


def test_a_read_ends_though_frames_keep_coming():
    class Trickle:
        def recv(self, timeout):
            time.sleep(0.001)
            return can.Message()

    link = PythonCanLink(request("virtual"), Counter(), Trickle())
    before_s = link.drained_s
    assert 1 <= len(link.read(0.01)) <= 3
    link.read(0.01)
    assert link.drained_s > before_s
