from whisper_live.session.options import supported_options as fit

__all__ = ["fit"]
