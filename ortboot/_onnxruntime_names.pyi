"""The public names of onnxruntime 1.32, for type checkers.

onnxruntime has no py.typed marker, so by default mypy gets no name from its `import *`.
"""

# ruff: noqa: I001
from onnxruntime import AdapterFormat as AdapterFormat
from onnxruntime import ExecutionMode as ExecutionMode
from onnxruntime import ExecutionOrder as ExecutionOrder
from onnxruntime import GraphOptimizationLevel as GraphOptimizationLevel
from onnxruntime import IOBinding as IOBinding
from onnxruntime import InferenceSession as InferenceSession
from onnxruntime import LoraAdapter as LoraAdapter
from onnxruntime import ModelCompiler as ModelCompiler
from onnxruntime import ModelMetadata as ModelMetadata
from onnxruntime import ModelPackage as ModelPackage
from onnxruntime import ModelPackageComponentContext as ModelPackageComponentContext
from onnxruntime import ModelPackageContext as ModelPackageContext
from onnxruntime import ModelPackageOptions as ModelPackageOptions
from onnxruntime import ModelPackageWriteMode as ModelPackageWriteMode
from onnxruntime import NodeArg as NodeArg
from onnxruntime import OrtAllocatorType as OrtAllocatorType
from onnxruntime import OrtArenaCfg as OrtArenaCfg
from onnxruntime import OrtCompileApiFlags as OrtCompileApiFlags
from onnxruntime import OrtDevice as OrtDevice
from onnxruntime import OrtDeviceMemoryType as OrtDeviceMemoryType
from onnxruntime import OrtDeviceVendorId as OrtDeviceVendorId
from onnxruntime import OrtEpAssignedNode as OrtEpAssignedNode
from onnxruntime import OrtEpAssignedSubgraph as OrtEpAssignedSubgraph
from onnxruntime import OrtEpContextData as OrtEpContextData
from onnxruntime import OrtEpContextDataBuffer as OrtEpContextDataBuffer
from onnxruntime import OrtEpDevice as OrtEpDevice
from onnxruntime import OrtExecutionProviderDevicePolicy as OrtExecutionProviderDevicePolicy
from onnxruntime import OrtExternalInitializerInfo as OrtExternalInitializerInfo
from onnxruntime import OrtHardwareDevice as OrtHardwareDevice
from onnxruntime import OrtHardwareDeviceType as OrtHardwareDeviceType
from onnxruntime import OrtMemType as OrtMemType
from onnxruntime import OrtMemoryInfo as OrtMemoryInfo
from onnxruntime import OrtMemoryInfoDeviceType as OrtMemoryInfoDeviceType
from onnxruntime import OrtSparseFormat as OrtSparseFormat
from onnxruntime import OrtSyncStream as OrtSyncStream
from onnxruntime import OrtValue as OrtValue
from onnxruntime import RunOptions as RunOptions
from onnxruntime import SessionIOBinding as SessionIOBinding
from onnxruntime import SessionOptions as SessionOptions
from onnxruntime import SparseTensor as SparseTensor
from onnxruntime import capi as capi
from onnxruntime import copy_tensors as copy_tensors
from onnxruntime import create_and_register_allocator as create_and_register_allocator
from onnxruntime import create_and_register_allocator_v2 as create_and_register_allocator_v2
from onnxruntime import cuda_version as cuda_version
from onnxruntime import disable_telemetry_events as disable_telemetry_events
from onnxruntime import enable_telemetry_events as enable_telemetry_events
from onnxruntime import get_all_providers as get_all_providers
from onnxruntime import get_available_providers as get_available_providers
from onnxruntime import get_build_info as get_build_info
from onnxruntime import get_device as get_device
from onnxruntime import get_ep_devices as get_ep_devices
from onnxruntime import get_version_string as get_version_string
from onnxruntime import has_collective_ops as has_collective_ops
from onnxruntime import package_name as package_name
from onnxruntime import preload_dlls as preload_dlls
from onnxruntime import print_debug_info as print_debug_info
from onnxruntime import register_execution_provider_library as register_execution_provider_library
from onnxruntime import set_default_logger_callback as set_default_logger_callback
from onnxruntime import set_default_logger_severity as set_default_logger_severity
from onnxruntime import set_default_logger_verbosity as set_default_logger_verbosity
from onnxruntime import set_global_thread_pool_sizes as set_global_thread_pool_sizes
from onnxruntime import set_seed as set_seed
from onnxruntime import (
    unregister_execution_provider_library as unregister_execution_provider_library,
)
from onnxruntime import version as version
