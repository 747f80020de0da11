"""Whisper in PyTorch, on the step loop. Only model.py, runner.py and loader.py know its layers."""
