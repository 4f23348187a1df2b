"""How the user wants imagery read."""

import math
from dataclasses import dataclass

from dasam_rt.errors import UsageError


@dataclass(frozen=True)
class ReadOptions:
    # Red, green and blue, and perhaps near and shortwave infrared, counted from 1.
    bands: tuple[int, ...] | None = None
    # The values that become black and white, after scale and offset.
    stretch: tuple[float, float] | None = None
    guess_fourth_band: bool = True  # take the first three of four 8-bit bands as RGB
    infrared: bool = True
    cloud_mask: bool = True

    def __post_init__(self) -> None:
        if self.bands is not None and not (3 <= len(self.bands) <= 5 and min(self.bands) >= 1):
            raise UsageError(
                "--bands takes the numbers of red, green and blue counted from 1, such as 3,2,1, "
                "and perhaps then those of near and shortwave infrared."
            )
        if self.stretch is not None and not (
            len(self.stretch) == 2 and 0 < self.stretch[1] - self.stretch[0] < math.inf
        ):
            raise UsageError("--stretch takes a low and a higher value, such as 0,3000.")
