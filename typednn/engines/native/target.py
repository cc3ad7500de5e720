"""All that the native engine assumes of a processor and an operating system."""

import functools
from dataclasses import dataclass

from llvmlite import binding as llvm

from typednn.engines.cores import system_file


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str = ""
    features: str = ""
    cache_bytes: int = 1 << 20  # what one core has to itself: its level 2
    meeting_cycles: int = 1000  # for threads to meet at a barrier and pass a little data

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @functools.cached_property
    def _registers(self) -> tuple[int, int]:
        enabled = self.features.split(",")
        if not self.is_x86:
            return 16, 32
        return (64, 32) if "+avx512bw" in enabled else (32 if "+avx" in enabled else 16, 16)

    @property
    def vector_bytes(self) -> int:
        return self._registers[0]

    @property
    def vector_registers(self) -> int:
        return self._registers[1]

    @property
    def function_attributes(self) -> str:
        bits = 8 * self.vector_bytes
        return f'nounwind noinline "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'

    @property
    def spin_hint(self) -> tuple[str, ...]:
        """The intrinsic, with its arguments, that tells a core it is only waiting."""
        if self.is_x86:
            return ("llvm.x86.sse2.pause",)
        if self.is_arm:
            return "llvm.aarch64.isb", "i32 15"
        return ("llvm.donothing",)

    @property
    def huge_page_advice(self) -> int | None:
        """What to tell `madvise` of a large new block, so that touching it faults seldom."""
        return 14 if "linux" in self.triple else None

    @property
    def yield_function(self) -> str:
        return "SwitchToThread" if "windows" in self.triple else "sched_yield"


@functools.cache
def host() -> Target:
    size = system_file("/sys/devices/system/cpu/cpu0/cache/index2/size").rstrip("K")
    return Target(
        llvm.get_process_triple(),
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten(),
        int(size) << 10 if size.isdigit() else Target.cache_bytes,
    )
