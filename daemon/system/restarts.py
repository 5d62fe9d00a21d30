"""When to start a failed program again."""

from dataclasses import dataclass

BUDGET = 6
FIRST_BACK_OFF_S = 0.05
FIRST_RETIREMENT_S = 10.0
LONGEST_RETIREMENT_S = 300.0


@dataclass
class Restarts:
    """Counts a program's failures since it last did useful work."""

    failures: int = 0
    retirements: int = 0

    def worked(self) -> None:
        self.failures = self.retirements = 0

    def failed(self, *, ever_ready: bool) -> tuple[float, bool]:
        """Records a failure. Returns the seconds to wait, and whether the program is retired.

        A program that has never booted is retired at once. One that has gets BUDGET tries.
        """
        self.failures += 1
        if ever_ready and self.failures < BUDGET:
            return FIRST_BACK_OFF_S * (2 ** (self.failures - 1) - 1), False
        self.retirements += 1
        return min(
            LONGEST_RETIREMENT_S, FIRST_RETIREMENT_S * 2 ** min(self.retirements - 1, 8)
        ), True
