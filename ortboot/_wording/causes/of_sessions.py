"""What went wrong when a session, a model or a child process was tried."""

from __future__ import annotations

from ..._advice.change import Advice
from ..._diagnosis import problems
from ..._gpu.driver import Driver
from ..._locate import Setup
from ..._locate.installation import rtx_packages
from ..words import Words, lines, word
from .cuda_errors import REINSTALL_DRIVER, of_library
from .of_build import name_the_rtx_plugin

_INSTALL_AFRESH = Advice(
    "install the packages afresh, in a new environment, and check:", "nvidia-smi"
)
_AUTO = 'ortboot.session(model, providers="auto")'


@word.register
def _inactive(problem: problems.Inactive, setup: Setup, driver: Driver) -> Words:
    return Words(
        f"{problem.provider} is not active: the session runs on {problem.instead}.",
        Advice(
            "onnxruntime logs its reason to stderr. If it gave none, the provider was not "
            "asked for, or the libraries were not loaded yet. Make the session with:",
            "ortboot.session(model)",
        ),
    )


@word.register
def _took_no_node(problem: problems.TookNoNode, setup: Setup, driver: Driver) -> Words:
    operators = ", ".join(problem.operators[:8])
    return Words(
        f"{problem.provider} is active, but took none of this model's nodes ({operators}).",
        Advice("export it with operators and types that the GPU supports, or pass allow_cpu=True."),
    )


@word.register
def _not_offered(problem: problems.NotOffered, setup: Setup, driver: Driver) -> Words:
    return Words(
        f"This onnxruntime has no {problem.provider}. It has {', '.join(problem.offered)}.",
        Advice(
            "install the build or the plugin that has it, or take the best that is here:", _AUTO
        ),
    )


@word.register
def _only_cpu(problem: problems.OnlyCpu, setup: Setup, driver: Driver) -> Words:
    if rtx_packages(setup.installation):
        return name_the_rtx_plugin(setup.installation)
    return Words(
        f"{setup.installation} finds no device but the CPU, and a GPU is required.",
        Advice("install the GPU's driver, or do not require a GPU."),
    )


@word.register
def _work_on_cpu(problem: problems.WorkOnCpu, setup: Setup, driver: Driver) -> Words:
    model = repr(problem.model) if problem.model else "this model"
    nodes = ", ".join(f"{count} {operator}" for operator, count in problem.operators.items())
    message = f"Much of the work of {model} stays on the CPU, for want of GPU kernels: {nodes}."

    steps = []
    if problem.tune_would_help:
        steps.append("move it to the GPU with ortboot.tune(model), or `ortboot run --tune`")
    if problem.is_quantised:
        step = "use the model's float version, since this one is quantised for the CPU"
        steps.append(f"better still, {step}" if steps else step)
    if problem.has_transform and not problem.tune_would_help:
        steps.append("export it with its Fourier transforms as Conv or MatMul nodes")
    if problem.has_recurrent:
        steps.append("export its recurrent layers as PyTorch does, in the forms that cuDNN has")
    if not steps:
        steps.append("export those nodes in float32, at an opset that this onnxruntime has")
    if "ConvTranspose" in problem.operators:
        steps.append("give each ConvTranspose the same `pads` at both ends, and no `auto_pad`")
    advice = "; ".join(steps) + ". As it is, the CPU alone may be faster: `ortboot bench` tells."
    return Words(message, Advice(advice))


@word.register
def _compiles(problem: problems.CompilesEachShape, setup: Setup, driver: Driver) -> Words:
    return Words(
        "MIGraphX compiles this model again at each new input shape, and its sizes are free.",
        Advice(
            "keep to one shape, by padding or resizing. If your sizes vary, name the CPU:",
            'ortboot.session(model, providers=["CPUExecutionProvider"])',
        ),
    )


@word.register
def _other_failed(problem: problems.OtherFailed, setup: Setup, driver: Driver) -> Words:
    return Words(
        f"{problem.provider} failed: {problem.error}",
        Advice(
            "check that provider's driver and options, or take the best that works here:", _AUTO
        ),
    )


@word.register
def _passed_over(problem: problems.PassedOver, setup: Setup, driver: Driver) -> Words:
    message = f"{problem.provider} was passed over: it {problem.reason}."
    model = repr(problem.path) if problem.path else "model"
    named = f"ortboot.session({model}, {problem.arguments})"
    if problem.has_model:
        return Words(message, Advice("if its results are good enough for you, name it:", named))
    checked = "ortboot.best_providers(model)"
    return Words(message, Advice("pass your model, or name the provider:", checked, named))


@word.register
def _provider_failed(problem: problems.ProviderFailed, setup: Setup, driver: Driver) -> Words:
    message = f"The GPU provider failed: {problem.error}"
    if known := of_library(problem.error):
        return Words(lines(message, known.message), known.by_hand)
    return Words(message, _INSTALL_AFRESH)


@word.register
def _no_kernel_image(problem: problems.NoKernelImage, setup: Setup, driver: Driver) -> Words:
    cause = "onnxruntime, cuBLAS or cuDNN has no code that this GPU and this driver can run."
    return Words(
        lines(f"The GPU provider failed: {problem.error}", cause),
        Advice(
            "unset CUDA_FORCE_PTX_JIT, if it is set. For a recent GPU, upgrade the driver and "
            "onnxruntime-gpu; for an old one, install an older onnxruntime-gpu and cuDNN."
        ),
    )


@word.register
def _own_model_failed(problem: problems.OwnModelFailed, setup: Setup, driver: Driver) -> Words:
    if problem.error is None:
        return Words("The GPU's results differ from the CPU's.", _INSTALL_AFRESH)
    return Words(lines("A test model failed on the GPU.", problem.error[:400]), _INSTALL_AFRESH)


@word.register
def _model_invalid(problem: problems.ModelInvalid, setup: Setup, driver: Driver) -> Words:
    message = lines("onnxruntime cannot load the model.", problem.error.strip()[:400])
    return Words(message, Advice("download or export it again."))


@word.register
def _module_failed(problem: problems.ModuleFailed, setup: Setup, driver: Driver) -> Words:
    message = lines(f"{problem.module} cannot be imported.", problem.error)
    return Words(message, Advice(f"install or repair {problem.module}."))


@word.register
def _crashed(problem: problems.Crashed, setup: Setup, driver: Driver) -> Words:
    log = [line.strip()[:200] for line in problem.log.splitlines() if line.strip()]
    message = lines(f"The check {problem.how} while {problem.step}.", *log[-3:])
    if problem.in_driver:
        return Words(message, REINSTALL_DRIVER)
    advice = Advice("install the packages afresh, in a new environment. If this stays, report it.")
    return Words(message, advice)
