"""Run every study."""

from case_studies.pages import STUDIES, command

if __name__ == "__main__":
    command(*STUDIES)()
