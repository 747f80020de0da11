"""Keeps the abbreviations of released flags working when a later flag begins in the same way.

`--out` meant `--output` before there was an `--output_dir`, so it still does.
"""

from collections.abc import Sequence

_SERVER = """allow_model api_key api_key_file backend batch_inference batch_max_size batch_window_ms cache_path
    compute_type cors-origins cors_origins default_model device drain_s enable_rest faster_whisper_custom_model_path
    full_window gpu_memory gpus help host latency log_format log_level max_clients max_connection_time max_lag
    max_models metrics_port model model_idle_s no_single_model num_contexts omp_num_threads port rate_limit_rpm
    raw_pcm_input rest_port ssl_certfile ssl_keyfile threads trt_model_path trt_multilingual trt_py_session
    wyoming_port"""
_CLIENT = """api_key help hotwords language language_per_turn latency model output prompt retry_seconds timestamps
    translate url"""
_RELEASED_FLAGS = {
    "serve": _SERVER,
    "ray": f"{_SERVER} address detach gpus_per_replica max_replicas min_replicas scale_down_s sessions_per_replica",
    "listen": f"{_CLIENT} input_device list_devices",
    "transcribe": f"{_CLIENT} realtime",
    "download": "backend cache_path compute_type device help",
    "doctor": "cache_path help",
}
"""The flags of the first release, by command. A test says when another command needs its entry."""


def expand_abbreviations(command: str, words: Sequence[str]) -> list[str]:
    """Spell out each abbreviation that fits only one of the command's released flags. argparse resolves the others."""
    flags = [f"--{name}" for name in _RELEASED_FLAGS.get(command, "").split()]

    def expanded(word: str) -> str:
        name, equals, value = word.partition("=")
        matches = [flag for flag in flags if flag.startswith(name)]
        return matches[0] + equals + value if len(matches) == 1 and len(name) > len("--") else word

    end = words.index("--") if "--" in words else len(words)
    return [*map(expanded, words[:end]), *words[end:]]
