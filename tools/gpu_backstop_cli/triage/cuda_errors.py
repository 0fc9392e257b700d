"""The CUDA runtime's errors, as of CUDA 13.0, and which of them leave the process unable to use the GPU again."""

import re
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class CudaError:
    number: int
    name: str
    poisons_process: bool


# Those that NVIDIA documents as needing the process ended and relaunched. That says nothing against the node.
_POISONOUS = """
    226=Contained 700=IllegalAddress 702=LaunchTimeout 710=Assert 714=HardwareStackError 715=IllegalInstruction
    716=MisalignedAddress 717=InvalidAddressSpace 718=InvalidPc 719=LaunchFailure 721=TensorMemoryLeak
    810=MpsClientTerminated 911=ExternalDevice
"""
_SURVIVABLE = """
    1=InvalidValue 2=MemoryAllocation 3=InitializationError 4=CudartUnloading 5=ProfilerDisabled
    6=ProfilerNotInitialized 7=ProfilerAlreadyStarted 8=ProfilerAlreadyStopped 9=InvalidConfiguration
    12=InvalidPitchValue 13=InvalidSymbol 16=InvalidHostPointer 17=InvalidDevicePointer 18=InvalidTexture
    19=InvalidTextureBinding 20=InvalidChannelDescriptor 21=InvalidMemcpyDirection 22=AddressOfConstant
    23=TextureFetchFailed 24=TextureNotBound 25=SynchronizationError 26=InvalidFilterSetting 27=InvalidNormSetting
    28=MixedDeviceExecution 31=NotYetImplemented 32=MemoryValueTooLarge 34=StubLibrary 35=InsufficientDriver
    36=CallRequiresNewerDriver 37=InvalidSurface 43=DuplicateVariableName 44=DuplicateTextureName
    45=DuplicateSurfaceName 46=DevicesUnavailable 49=IncompatibleDriverContext 52=MissingConfiguration
    53=PriorLaunchFailure 65=LaunchMaxDepthExceeded 66=LaunchFileScopedTex 67=LaunchFileScopedSurf
    68=SyncDepthExceeded 69=LaunchPendingCountExceeded 98=InvalidDeviceFunction 100=NoDevice 101=InvalidDevice
    102=DeviceNotLicensed 103=SoftwareValidityNotEstablished 127=StartupFailure 200=InvalidKernelImage
    201=DeviceUninitialized 205=MapBufferObjectFailed 206=UnmapBufferObjectFailed 207=ArrayIsMapped
    208=AlreadyMapped 209=NoKernelImageForDevice 210=AlreadyAcquired 211=NotMapped 212=NotMappedAsArray
    213=NotMappedAsPointer 214=ECCUncorrectable 215=UnsupportedLimit 216=DeviceAlreadyInUse
    217=PeerAccessUnsupported 218=InvalidPtx 219=InvalidGraphicsContext 220=NvlinkUncorrectable
    221=JitCompilerNotFound 222=UnsupportedPtxVersion 223=JitCompilationDisabled 224=UnsupportedExecAffinity
    225=UnsupportedDevSideSync 300=InvalidSource 301=FileNotFound 302=SharedObjectSymbolNotFound
    303=SharedObjectInitFailed 304=OperatingSystem 400=InvalidResourceHandle 401=IllegalState 402=LossyQuery
    500=SymbolNotFound 600=NotReady 701=LaunchOutOfResources 703=LaunchIncompatibleTexturing
    704=PeerAccessAlreadyEnabled 705=PeerAccessNotEnabled 708=SetOnActiveProcess 709=ContextIsDestroyed
    711=TooManyPeers 712=HostMemoryAlreadyRegistered 713=HostMemoryNotRegistered 720=CooperativeLaunchTooLarge
    800=NotPermitted 801=NotSupported 802=SystemNotReady 803=SystemDriverMismatch 804=CompatNotSupportedOnDevice
    805=MpsConnectionFailed 806=MpsRpcFailure 807=MpsServerNotReady 808=MpsMaxClientsReached
    809=MpsMaxConnectionsReached 811=CdpNotSupported 812=CdpVersionMismatch 900=StreamCaptureUnsupported
    901=StreamCaptureInvalidated 902=StreamCaptureMerge 903=StreamCaptureUnmatched 904=StreamCaptureUnjoined
    905=StreamCaptureIsolation 906=StreamCaptureImplicit 907=CapturedEvent 908=StreamCaptureWrongThread 909=Timeout
    910=GraphExecUpdateFailure 912=InvalidClusterSize 913=FunctionNotLoaded 914=InvalidResourceType
    915=InvalidResourceConfiguration 999=Unknown
"""
# The driver API shares the numbers, and the names too but for these.
_DRIVER_NAMES = """
    2=OUT_OF_MEMORY 3=NOT_INITIALIZED 4=DEINITIALIZED 46=DEVICE_UNAVAILABLE 200=INVALID_IMAGE 201=INVALID_CONTEXT
    205=MAP_FAILED 206=UNMAP_FAILED 209=NO_BINARY_FOR_GPU 216=CONTEXT_ALREADY_IN_USE 400=INVALID_HANDLE 500=NOT_FOUND
    708=PRIMARY_CONTEXT_ACTIVE 719=LAUNCH_FAILED
"""
# What cudaGetErrorString, and so PyTorch, prints for the errors that people meet most.
_MESSAGES = {
    "no error": 0,
    "OOM": 2,
    "CUDA driver version is insufficient for CUDA runtime version": 35,
    "no CUDA-capable device is detected": 100,
    "uncorrectable ECC error encountered": 214,
    "uncorrectable NVLink error detected during the execution": 220,
    "an illegal memory access was encountered": 700,
    "the launch timed out and was terminated": 702,
    "device-side assert triggered": 710,
    "an illegal instruction was encountered": 715,
    "unspecified launch failure": 719,
    "system not yet initialized": 802,
}


def _pairs(table: str) -> list[tuple[int, str]]:
    return [(int(number), name) for number, name in (pair.split("=") for pair in table.split())]


def _spelling(name: str) -> str:
    """One form for cudaErrorIllegalAddress, CUDA_ERROR_ILLEGAL_ADDRESS and illegal-address."""
    return re.sub(r"[\s_:-]", "", name).lower().removeprefix("cuda").removeprefix("error")


SUCCESS = CudaError(0, "cudaSuccess", poisons_process=False)
CUDA_ERRORS: Mapping[int, CudaError] = {
    0: SUCCESS,
    **{number: CudaError(number, f"cudaError{name}", poisons_process=False) for number, name in _pairs(_SURVIVABLE)},
    **{number: CudaError(number, f"cudaError{name}", poisons_process=True) for number, name in _pairs(_POISONOUS)},
}
_BY_SPELLING = {
    **{str(number): error for number, error in CUDA_ERRORS.items()},
    **{_spelling(error.name): error for error in CUDA_ERRORS.values()},
    **{_spelling(name): CUDA_ERRORS[number] for number, name in _pairs(_DRIVER_NAMES)},
    **{_spelling(message): CUDA_ERRORS[number] for message, number in _MESSAGES.items()},
}


def find_cuda_error(label: int | str) -> CudaError | None:
    """The error with exactly this number, name or message, whatever its case and separators. Never a substring."""
    if isinstance(label, int):
        return CUDA_ERRORS.get(label)
    return _BY_SPELLING.get(_spelling(label) if re.search("[A-Za-z]", label) else label.strip())
