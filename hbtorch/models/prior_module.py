"""A model's kernel, mean, input transform and judges, as the core's named hyperparameters."""

from __future__ import annotations

import copy
import math
import operator
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from botorch.exceptions import UnsupportedError
from botorch.models.transforms.input import InputTransform
from botorch.optim.utils import get_parameters_and_bounds
from gpytorch import Module
from gpytorch.kernels import Kernel
from gpytorch.means import Mean
from torch import Tensor
from torch.nn import Parameter

from hbtorch.gp import judges
from hbtorch.gp.default_prior import PLAIN_SETTINGS, PriorFamily
from hbtorch.gp.evidence import Evidence
from hbtorch.gp.hyperparameters import Hyperparameter, Hyperprior, Values
from hbtorch.models.data import DuelData
from hbtorch.models.default_kernel import DISABLED, DefaultKernel
from hbtorch.models.module_prior import KernelPrior, TransformedPrior

STATE_VERSION = 2


class JudgeOptions(NamedTuple):
    """The models' arguments of these names. None is the default."""

    noise_std: float | None
    tie_threshold: float | None
    flip_probability: float | None


class PriorModule(Module):
    """Everything that a fit learns. The judges' parameters have the core's names.

    The input transform lives in here because BoTorch applies a model's ``input_transform`` twice
    in some acquisitions and never in others.

    Attributes:
        has_units: Whether measurements are in other units than the prior's.
    """

    def __init__(
        self,
        data: DuelData,
        kernel: Kernel | None,
        mean: Mean | None,
        transform: InputTransform | None,
        options: JudgeOptions,
        is_default_kernel: bool = False,
    ) -> None:
        super().__init__()
        if transform is not None and transform.is_one_to_many:
            raise UnsupportedError("A duel compares single points: no one-to-many transforms.")
        self.batch_shape, self.transform, self.mean = data.batch_shape, transform, mean
        is_default_kernel = is_default_kernel or kernel is None
        self.has_units = is_default_kernel and mean is None and data.train_X.shape[-2] > 0
        features = self._transform_data(data, learns=transform is not None and transform.training)
        if kernel is None:
            family = PriorFamily.create_plain(features.shape[-1], PLAIN_SETTINGS)
            self.kernel = DefaultKernel(family, self.batch_shape).to(features)
            self.kernel.learn_input_scale(features, transform is None)
        else:
            self.kernel = _expand_kernel(kernel, self.batch_shape).to(features)
            with torch.no_grad():  # Kernels such as RFFKernel create buffers in their first call.
                self.kernel(features.new_ones(*self.batch_shape, 1, features.shape[-1])).to_dense()
        for name, parameter in self.named_parameters():
            if (
                parameter.requires_grad
                and parameter.shape[: len(self.batch_shape)] != self.batch_shape
            ):
                raise ValueError(
                    f"Each batch entry has its own fit, so the parameter {name} needs "
                    f"batch_shape={tuple(self.batch_shape)}, got shape {tuple(parameter.shape)}."
                )

        noise_std, tie_threshold, flip = options
        is_custom = not is_default_kernel or noise_std is not None
        flip = 0.0 if flip is None and is_custom else flip
        if flip is not None and not 0 <= flip < 0.5:
            raise ValueError(f"flip_probability must be at least 0 and below 0.5, got {flip}.")
        self.has_threshold = data.observations.is_tie is not None or bool(tie_threshold)
        self.has_flips = flip != 0
        self._add(judges.NOISE, compute_log("noise_std", noise_std))
        self._add(
            judges.TIE_THRESHOLD,
            compute_log("tie_threshold", tie_threshold) if self.has_threshold else None,
        )
        if self.has_flips:
            self._add(judges.FLIP, None if flip is None else math.log(flip / (0.5 - flip)))
        self.add_judge_parameters(data)
        if is_custom and judges.PERSONAL_STD.name in self._parameters:  # Off until it is fitted.
            self.raw_personal_std.data.fill_(DISABLED)
        self.register_buffer("state_version", torch.tensor(STATE_VERSION))
        self.to(data.datapoints)

    def _add(self, hyperparameter: Hyperparameter, fixed: float | None = None) -> None:
        shape = self.batch_shape + (hyperparameter.size,) * (hyperparameter.size > 1)
        value = torch.tensor(hyperparameter.mean if fixed is None else fixed, dtype=torch.float64)
        self.register_parameter(
            hyperparameter.name, Parameter(value.expand(shape).clone(), fixed is None)
        )

    def _select_judge_hyperparameters(self, data: DuelData) -> list[Hyperparameter]:
        selected = judges.select_hyperparameters(data.observations, self.has_units, self.has_flips)
        is_missing = self.has_threshold and judges.TIE_THRESHOLD not in selected
        return selected + [judges.TIE_THRESHOLD] * is_missing

    def add_judge_parameters(self, data: DuelData) -> None:
        """Create the parameters, and the judges' elements of them, that ``data`` newly needs."""
        for hyperparameter in self._select_judge_hyperparameters(data):
            name, size = hyperparameter.name, hyperparameter.size
            previous = self._parameters.get(name)
            if previous is None:
                self._add(hyperparameter)
            elif size > 1 and previous.shape[-1] < size:
                self._add(hyperparameter)
                self.get_parameter(name).data[..., : previous.shape[-1]] = previous.data
        self.to(data.datapoints)

    @torch.no_grad()
    def _transform_data(self, data: DuelData, learns: bool) -> Tensor:
        points = data.all_points
        if self.transform is None:
            return points
        if learns and points.shape[-2]:
            self.transform.to(points).train()(points)
        return self.transform.to(points).eval()(points)

    def learn_input_scale(self, data: DuelData) -> None:
        """Let the input transform and the default kernel learn their bounds from ``data``."""
        features = self._transform_data(data, learns=True)
        if isinstance(self.kernel, DefaultKernel):
            self.kernel.learn_input_scale(features, self.transform is None)

    def train(self, mode: bool = True) -> PriorModule:
        """Stays in evaluation mode, so that predictions never change the transform's bounds."""
        return super().train(False)

    def forward(self, function: Callable[..., Any], *args: Any) -> Any:
        """Lets ``functional_call`` run any function with other parameters."""
        return function(*args)

    def get_cache_key(self) -> list[float]:
        """Changes whenever a hyperparameter does."""
        return torch.cat(
            [tensor.detach().reshape(-1) for tensor in _iterate_tensors(self)]
        ).tolist()

    def get_values(self) -> Values:
        """The parameters by name, as ``b x size`` tensors that carry their gradients."""
        count = self.batch_shape.numel()
        return {
            name: parameter.reshape(count, -1).double()
            for name, parameter in self.named_parameters()
            if parameter.numel() % count == 0
        }

    def set_values(self, values: Values) -> None:
        for name, value in values.items():
            parameter = self.get_parameter(name)
            parameter.data.copy_(value.reshape(parameter.shape))

    def create_evidence(self, data: DuelData) -> tuple[Evidence, Tensor]:
        """The fit's objective on a frozen float64 copy, and the ``b x p`` current vector.

        Small variances would be lost to rounding in float32.
        """
        hyperparameters, values = self._describe_parameters(data), self.get_values()
        hyperprior = Hyperprior(hyperparameters, data.datapoints.device)
        frozen = copy.deepcopy(self).double().requires_grad_(False)
        has_priors = any(True for _ in self.named_priors())
        log_prior = frozen._compute_log_prior if has_priors else None
        evidence = Evidence(
            data.observations, hyperprior, frozen._build_prior, compute_extra_log_prior=log_prior
        )
        return evidence, torch.cat([values[h.name] for h in hyperparameters], 1)

    def _describe_parameters(self, data: DuelData) -> list[Hyperparameter]:
        known = {h.name: h for h in self._select_judge_hyperparameters(data)}
        for path, module in self.named_modules():
            if isinstance(module, DefaultKernel):
                known |= {f"{path}.{h.name}": h for h in module.family.hyperparameters}
        bounds, result = get_parameters_and_bounds(self, requires_grad=True)[1], []
        for name, parameter in self.named_parameters():
            size = parameter.numel() // self.batch_shape.numel()
            if name in known and not parameter.requires_grad:
                fixed = tuple(parameter.flatten()[:size].tolist())
                result.append(known[name]._replace(name=name, lower=fixed, upper=fixed))
            elif name in known:
                result.append(known[name]._replace(name=name))
            elif parameter.requires_grad and "." in name:
                # These are the constraints that GPyTorch does not enforce.
                sides = (
                    torch.as_tensor(side).expand_as(parameter)
                    for side in bounds.get(name, (-math.inf, math.inf))
                )
                lower, upper = (tuple(side.flatten()[:size].tolist()) for side in sides)
                result.append(Hyperparameter(name, 0.0, math.inf, lower, upper, size))
        return result

    def _bind(self, values: Values) -> Callable[..., Any]:
        """A ``Caller`` under ``values``. Without a gradient, it writes them into this module."""
        parameters = {name: value for name, value in values.items() if "." in name}
        if not any(value.requires_grad for value in parameters.values()):
            self.set_values(parameters)
            return operator.call
        shaped = {k: v.reshape(self.get_parameter(k).shape) for k, v in parameters.items()}
        return partial(_call_with_parameters, self, shaped)

    def _build_prior(self, values: Values) -> TransformedPrior:
        kernel, call, normalize = self.kernel, self._bind(values), None
        base: Any = KernelPrior(kernel, self.batch_shape, call)
        if isinstance(kernel, DefaultKernel):
            own = {name.removeprefix("kernel."): value for name, value in values.items()}
            base = kernel.family.build_prior(own)
            if kernel.input_offset.any() or (kernel.input_range != 1).any():
                normalize = kernel.normalize
        return TransformedPrior(base, self.transform, normalize, self.mean, self.batch_shape, call)

    def _compute_log_prior(self, values: Values) -> Tensor:
        def compute() -> Any:
            return sum(
                prior.log_prob(get_value(module)).reshape(self.batch_shape.numel(), -1).sum(1)
                for _, module, prior, get_value, _ in self.named_priors()
            )

        return self._bind(values)(compute)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """Takes the judges' parameters that both models have. A term that was not saved is off."""
        if prefix + judges.NOISE.name in state_dict:
            if prefix + "state_version" not in state_dict:
                self._complete_version_1(state_dict, prefix)
            self._match_judge_parameters(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _complete_version_1(self, state_dict: dict[str, Any], prefix: str) -> None:
        """It lacks the buffers that a kernel creates in its first call."""
        state_dict[prefix + "state_version"] = self.get_buffer("state_version")
        for path, module in self.kernel.named_modules(prefix=prefix + "kernel"):
            if not isinstance(module, DefaultKernel):
                for name, buffer in module.named_buffers(path, recurse=False):
                    state_dict.setdefault(name, buffer)

    def _match_judge_parameters(self, state_dict: dict[str, Any], prefix: str) -> None:
        keys = [key for key in state_dict if re.fullmatch(r"raw_\w+", key.removeprefix(prefix))]
        saved = {key.removeprefix(prefix): state_dict.pop(key) for key in keys}
        if judges.FLIP.name in saved and not self.has_flips:
            self.has_flips = True
            self._add(judges.FLIP, DISABLED)
            self.to(self.raw_noise_std)
        for name, parameter in self.named_parameters(recurse=False):
            if name in saved and (
                name == judges.NOISE.name or saved[name].shape == parameter.shape
            ):
                state_dict[prefix + name] = saved[name]
            elif name in (judges.FLIP.name, judges.PERSONAL_STD.name):
                state_dict[prefix + name] = torch.full_like(parameter, DISABLED)
            else:
                state_dict[prefix + name] = parameter.data


def compute_log(name: str, value: float | None) -> float | None:
    """The log of a positive argument, which may be None."""
    if value is not None and not 0 < value < math.inf:
        raise ValueError(f"{name} must be positive and finite, or None to fit it, got {value}.")
    return None if value is None else math.log(value)


def _call_with_parameters(module: Module, parameters: Values, *args: Any) -> Any:
    return torch.func.functional_call(module, dict(parameters), args)


def _expand_kernel(kernel: Kernel, batch_shape: torch.Size) -> Kernel:
    """``kernel`` if it has ``batch_shape``, or a copy with parameters for each batch entry."""
    if kernel.batch_shape == batch_shape:
        return kernel
    if kernel.batch_shape:
        raise ValueError(
            f"covar_module must have the datapoints' batch shape {tuple(batch_shape)} or none, "
            f"got {tuple(kernel.batch_shape)}."
        )
    kernel = copy.deepcopy(kernel)
    for module in kernel.modules():
        if isinstance(module, Kernel):
            module.batch_shape = batch_shape
            for parameter in module.parameters(recurse=False):
                parameter.data = parameter.data.expand(*batch_shape, *parameter.shape).clone()
    return kernel


def _iterate_tensors(module: torch.nn.Module) -> Iterator[Tensor]:
    """Parameters and buffers, without the overhead of torch's iterators. Runs per prediction."""
    for tensor in chain(module._parameters.values(), module._buffers.values()):
        if tensor is not None:
            yield tensor
    for child in module._modules.values():
        if child is not None:
            yield from _iterate_tensors(child)
