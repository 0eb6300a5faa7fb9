import pytest

pytest.register_assert_rewrite("access_site", "recipe_stage")

from recipe_stage import Stage  # noqa: E402

# These need what only scripts/test-recipes installs. pytest still runs them when they are named.
collect_ignore = [
    "test_bunny_and_php.py",
    "test_dramatiq.py",
    "test_flower.py",
    "test_nestjs.py",
    "test_oslo.py",
    "test_suggestions.py",
]


@pytest.fixture
def make_stage(make_wardmq):
    made = []

    def make():
        made.append(Stage(make_wardmq()))
        return made[-1]

    yield make
    for stage in made:
        stage.end_programs()


@pytest.fixture
def stage(make_stage):
    return make_stage()
