import pytest

from canwarden.firmware_interface.dbc import load_dbc
from canwarden.firmware_interface.wheel_names import own_name, wheel_candidates


@pytest.mark.parametrize(
    "codes",
    [
        "FrtLe FrtRt RrLe RrRt",
        "FntLft FntRght RerLft RerRght",
        "LHSF RHSF LHSB RHSB",
        "LtFro RtFro LtRea RtRea",
        "FA_LH FA_RH RA_LH RA_RH",
        "VA_li VA_re HA_li HA_re",
        "AntSx AntDx PostSx PostDx",
    ],
)
def test_the_corners_are_known_however_they_are_contracted(tmp_path, codes):
    names = [f"WhlSpd{code}Meas" for code in codes.split()]
    lines = (f' SG_ {name} : {16 * at}|16@1+ (0.01,0) [0|0] "km/h" X\n' for at, name in enumerate(sorted(names)))
    (path := tmp_path / "car.dbc").write_text("BO_ 170 ABS: 8 X\n" + "".join(lines))
    assert [list(map(own_name, four)) for four in wheel_candidates(load_dbc(path))] == [names]
