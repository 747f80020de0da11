"""The server's log."""

import json
import logging
from datetime import UTC, datetime


class _Readable(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        # Escape control characters, so that a client's text cannot forge a log line or control the terminal.
        message = "".join(c if c.isprintable() else repr(c)[1:-1] for c in record.message)
        level = "" if record.levelno == logging.INFO else f"{record.levelname}: "
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {level}{message}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


LOG_FORMATS = {"text": _Readable, "json": _Json}


def configure_logging(log_format: str, level: str) -> None:
    """Log to standard error. Libraries log only warnings, because their other messages can hold URLs with keys."""
    handler = logging.StreamHandler()
    handler.setFormatter(LOG_FORMATS[log_format]())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("whisper_live").setLevel(level.upper())
    logging.captureWarnings(True)
