"""Wall time and peak memory of one call."""

import threading
import time
from dataclasses import dataclass

import psutil

POLL_INTERVAL_SECONDS = 0.02


@dataclass
class Measurement:
    seconds: float
    peak_gigabytes: float
    # The peak minus the resident memory before the call.
    added_gigabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.peak_gigabytes:.2f} GB"


def measure_call(function, /, *args, **kwargs):
    """Return the wall time of `function(*args, **kwargs)` and the peak resident memory of this process during it."""
    process = psutil.Process()
    stop_event = threading.Event()
    resident_bytes = [process.memory_info().rss]

    def poll_memory():
        while not stop_event.wait(POLL_INTERVAL_SECONDS):
            resident_bytes.append(process.memory_info().rss)

    polling_thread = threading.Thread(target=poll_memory)
    polling_thread.start()
    start_time = time.perf_counter()
    try:
        function(*args, **kwargs)
    finally:
        seconds = time.perf_counter() - start_time
        stop_event.set()
        polling_thread.join()
    peak_bytes = max(resident_bytes)
    return Measurement(seconds, peak_bytes / 1e9, (peak_bytes - resident_bytes[0]) / 1e9)


def print_row(label, value):
    """Print one row of a Markdown table."""
    print(f"| {label} | {value} |", flush=True)


def report_call(label, function, /, *args, **kwargs):
    """Measure `function(*args, **kwargs)`, print the measurement under `label`, and return it."""
    measurement = measure_call(function, *args, **kwargs)
    print_row(label, measurement)
    return measurement
