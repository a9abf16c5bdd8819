from tests.cli.conftest import in_tmp_path, project, trained

__all__ = ["in_tmp_path", "project", "trained"]
