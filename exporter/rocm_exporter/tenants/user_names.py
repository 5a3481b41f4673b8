"""The names of Unix users. A directory such as LDAP may hang, so each is asked from a thread."""

import contextlib
import pwd
import threading
from dataclasses import dataclass
from pathlib import Path

REFRESH_SECONDS = 600


@dataclass
class _Question:
    first_asked_at: float
    asked_at: float
    thread: threading.Thread | None = None
    name: str | None = None


class UserNames:
    """Remembers each answer. It never waits."""

    def __init__(self, procfs: str, timeout_seconds: float) -> None:
        self._hosts_file = Path(procfs, "1/root/etc/passwd")  # ours may be a container image's
        self._timeout_seconds = timeout_seconds
        self._questions: dict[int, _Question] = {}

    def name_of(self, uid: int, now: float) -> str | None:
        """None while it may still come. A user with no name goes by its number."""
        question = self._questions.setdefault(uid, _Question(now, now))
        thread = question.thread
        if not thread or (now - question.asked_at > REFRESH_SECONDS and not thread.is_alive()):
            thread = threading.Thread(target=self._ask, args=(uid, question), daemon=True)
            question.thread, question.asked_at = thread, now
            thread.start()
        if question.name is None and now - question.first_asked_at >= self._timeout_seconds:
            return str(uid)
        return question.name

    def _ask(self, uid: int, question: _Question) -> None:
        """A directory that is down denies its users, so a name that is known stays."""
        name = self._in_hosts_file(uid)
        with contextlib.suppress(KeyError):
            name = name or pwd.getpwuid(uid).pw_name
        question.name = name.encode(errors="backslashreplace").decode() or question.name or str(uid)

    def _in_hosts_file(self, uid: int) -> str:
        with contextlib.suppress(OSError):
            for line in self._hosts_file.read_text(errors="backslashreplace").splitlines():
                if (fields := line.split(":"))[2:3] == [str(uid)]:
                    return fields[0]
        return ""
