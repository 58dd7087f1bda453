"""Autograd's engine on one long-lived thread, whose sequence numbers are its own."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch


class _Engine:
    def __init__(self, real, pool):
        self._real, self._pool = real, pool

    def __getattr__(self, name):
        return getattr(self._real, name)

    def run_backward(self, *args, **kwargs):
        stays = torch._C._are_functorch_transforms_active() or torch._C._len_torch_dispatch_stack()
        if stays or threading.current_thread() is not threading.main_thread():
            return self._real.run_backward(*args, **kwargs)
        modes = torch.overrides._get_current_function_mode_stack()
        hidden = modes and not torch._C._is_torch_function_mode_enabled()

        def work():  # The real engine gives its threads the caller's modes too.
            with ExitStack() as stack:
                for mode in modes:
                    torch._C._push_on_torch_function_stack(mode)
                    stack.callback(torch._C._pop_torch_function_stack)
                if hidden:
                    stack.enter_context(torch._C.DisableTorchFunction())
                return self._real.run_backward(*args, **kwargs)

        return self._pool.submit(work).result()


@contextmanager
def engine_on_thread():
    variable = torch.autograd.Variable
    with (
        ThreadPoolExecutor(1) as pool,
        mock.patch.object(variable, "_execution_engine", _Engine(variable._execution_engine, pool)),
    ):
        yield
