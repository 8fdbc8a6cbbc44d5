"""Log lines as JSON objects, or as text."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime

RESOURCE: ContextVar[str] = ContextVar("resource", default="")  # tasks that a reconcile starts inherit it


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "resource": RESOURCE.get(),
            "reason": getattr(record, "reason", ""),
            "message": record.getMessage(),
            "exception": self.formatException(record.exc_info) if record.exc_info else "",
        }
        return json.dumps({key: value for key, value in line.items() if value})


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        about = f"{resource}: " if (resource := RESOURCE.get()) else ""
        return f"{self.formatTime(record)} {record.levelname} {about}{record.message}"


def configure(level: str, style: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if style == "json" else TextFormatter())
    logging.basicConfig(level=level.upper(), handlers=[handler])
    logging.captureWarnings(True)
