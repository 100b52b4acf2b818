"""Settings of the gates that run a task or read its attempts."""

from assayline.schemas.base import Conditional


class ValidityConfig(Conditional):
    executable: bool = False
    reference_solution_passes: bool = False
    min_assertions: int = 0


class DifficultyConfig(Conditional):
    target_model_pass_rate: tuple[float, float] | None = None
    min_steps_to_solve: int | None = None


class CoverageConfig(Conditional):
    required_behaviours: tuple[str, ...] = ()
    forbid_duplicate_behaviour_signature: bool = False
