"""What a `StateSpace` holds, under the names by which the rest of the library asks for it."""

from typing import Any

RENAMED = {"components": "_pieces", "unknowns": "_hidden", "functions": "_writings"}
RENAMED |= {"describe": "_assembly", "angles_of": "_check_size", "outputs_of": "_outputs"}
PUBLIC = ("dynamics", "prior", "states", "inputs", "outputs", "params")


class ModelSpec:  # SHIM
    def __init__(self, model: Any) -> None:
        self.model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self.model, name if name in PUBLIC else RENAMED.get(name, "_" + name))

    @property
    def components(self) -> Any:
        return [piece._inner for piece in self.model._pieces]

    def noise_uses(self, name: str) -> bool:
        return any(c.noise.function.uses(name) for c in self.components)

    def function_uses(self, name: str) -> bool:
        return any(self.describe(k).uses(name) for k in range(len(self.components)))

    def part_for_samples(self, k: int) -> Any:
        import copy

        whole, assembly = self.parts[k], self.describe(k)
        if type(assembly.writing).__name__ in ("Formulas", "Python") and not assembly.is_held:
            assembly.writing = copy.copy(assembly.writing)
            assembly.writing.has_slope = False
            assembly.writing.may_be_random = k == 0 and not assembly.is_flow
        assembly.is_flow, size = False, whole.noise_size
        angles = self.angles_of(k, size) if k else ()
        return whole._replace(build=lambda scope, Q: assembly._build(scope, Q, size, angles))
