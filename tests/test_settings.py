import pytest

from scdecneo._settings import Settings


def test_settings_are_validated_overridden_and_read_from_the_environment(monkeypatch):
    monkeypatch.setenv("SCDECNEO_MEMORY_BUDGET", "0.5")
    settings = Settings()
    with settings.override(memory_budget=4):
        assert settings.budget_bytes == 4e9
    assert settings.budget_bytes == 5e8
    with pytest.raises(ValueError, match="memory_budget"):
        settings.memory_budget = 0
