from fixtures import home, workload  # noqa: F401
from hypothesis import HealthCheck, settings

collect_ignore = ["windows"]  # `make test-windows` runs those

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
