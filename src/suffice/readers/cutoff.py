"""The errors for a network whose output is not known to be a class."""

from suffice.errors import InputError


def uncertain_labels(what: str) -> InputError:
    return InputError(
        f"{what} gives one number a row, which may be a logit, a probability or a regression. "
        "State above which level the class is 1: pass suffice.readers.cutoff.Cutoff(model, "
        "level), with 0 for a logit or 0.5 for a probability."
    )


def nothing_to_cut(what: str) -> InputError:
    return InputError(f"{what} gives labels or several scores a row. Pass it without a Cutoff.")
