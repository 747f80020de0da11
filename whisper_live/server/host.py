from whisper_live.engine.host import ModelHost as ModelHost
