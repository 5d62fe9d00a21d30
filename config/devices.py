"""The devices that a built-in scorer runs on, one row each. Nothing else branches on their names.

The supervisor and the scorers both import this, so a row names its code and does not import it.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Driver:
    """The optional package through which a device is reached."""

    module: str
    title: str
    extra: str
    """What to install, as `doctor` words it."""
    lister: str | None = None
    """A module that, when run, prints a line for each device, in the order of their numbers."""


@dataclass(frozen=True)
class DeviceKind:
    name: str
    opener: str
    """A function from an Assignment to a Backend. It raises DeviceError."""
    automatic: bool = False
    """`--scorers auto` takes it, if its driver is installed and it has the precision."""
    on_trial: bool = False
    """`auto` tries just the first of these, if no better kind is present, and races the CPU."""
    counter: str | None = None
    """A function that counts these devices without opening one. They are `name:0` and so on."""
    hardware: str = ""
    """What the counter counts."""
    driver: Driver | None = None
    lacks: tuple[str, ...] = ()
    """The precisions that it refuses."""
    shares_cores: bool = False
    """Its scorers divide the usable cores between them."""
    hosted: bool = False
    """`--in-process` applies to it, because it has no driver that could crash the process."""


CUDA = DeviceKind(
    "cuda",
    opener="turnout.scorers.devices:cuda_backend",
    automatic=True,
    counter="turnout.daemon.system.hardware:gpu_count",
    hardware="NVIDIA GPU",
    driver=Driver("cupy", "CuPy", 'the "cuda12" or "cuda13" extra'),
    lacks=("int8",),
)
WEBGPU = DeviceKind(
    "webgpu",
    opener="turnout.scorers.devices:webgpu_backend",
    automatic=True,
    on_trial=True,
    counter="turnout.daemon.system.hardware:any_gpu_count",
    hardware="GPU",
    driver=Driver("wgpu", "wgpu", 'the "webgpu" extra', lister="turnout.kernels.webgpu"),
    lacks=("int8",),
)
NPU = DeviceKind("npu", opener="turnout.scorers.devices:npu_backend")
CPU = DeviceKind(
    "cpu",
    opener="turnout.scorers.devices:cpu_backend",
    automatic=True,
    shares_cores=True,
    hosted=True,
)

DEVICES = {device.name: device for device in (CUDA, WEBGPU, NPU, CPU)}
"""Best first, which is the order of `--scorers auto`."""


def device_of(scorer: str) -> DeviceKind | None:
    """The row for a scorer's name, such as `cpu` or `cuda:1`."""
    name, colon, index = scorer.partition(":")
    device = DEVICES.get(name)
    if device and colon and not (device.counter and index.isdecimal()):
        return None
    return device
