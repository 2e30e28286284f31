//! The calls that are not implemented. Each fails with its own name, which ort-sys's stubs leave out.

use ort_sys::{OrtApi, OrtStatusPtr};

use super::status;
use crate::failure::Failure;

trait Named {
    const NAME: &str;
}

/// The type of an entry, for which there is a function that only fails.
trait Entry {
    fn missing<N: Named>() -> Self;
}

/// For each number of parameters up to that of its list.
macro_rules! arities {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first, $($rest),*> Entry for unsafe extern "system" fn($first, $($rest),*) -> OrtStatusPtr {
            fn missing<N: Named>() -> Self {
                extern "system" fn fail<N: Named, $first, $($rest),*>(_: $first, $(_: $rest),*) -> OrtStatusPtr {
                    status(Err(Failure::unsupported(format!("{} is not implemented", N::NAME))))
                }
                fail::<N, $first, $($rest),*>
            }
        }
        arities!($($rest)*);
    };
}

arities!(A B C D E F G H I J K L M);

macro_rules! missing {
    ($api:ident; $($name:ident)*) => {$({
        struct Name;
        impl Named for Name {
            const NAME: &str = stringify!($name);
        }
        $api.$name = Entry::missing::<Name>();
    })*};
}

pub fn set(api: &mut OrtApi) {
    missing! { api;
        AddCustomOpDomain AddExternalInitializers AddExternalInitializersFromMemory AddInitializer AllocatorGetStats
        CastTypeInfoToMapTypeInfo CastTypeInfoToOptionalTypeInfo CastTypeInfoToSequenceTypeInfo CopyKernelInfo
        CopyTensors CreateAndRegisterAllocator CreateAndRegisterAllocatorV2 CreateArenaCfg CreateArenaCfgV2
        CreateCANNProviderOptions CreateCUDAProviderOptions CreateCustomOpDomain CreateDnnlProviderOptions
        CreateEnvWithOptions CreateExternalInitializerInfo CreateLoraAdapter CreateLoraAdapterFromArray
        CreateMemoryInfo_V2 CreateOp CreateOpAttr CreateOpaqueValue CreateROCMProviderOptions
        CreateSessionFromArrayWithPrepackedWeightsContainer CreateSessionWithPrepackedWeightsContainer
        CreateSharedAllocator CreateSparseTensorAsOrtValue CreateSparseTensorWithValuesAsOrtValue
        CreateSyncStreamForEpDevice CreateTensorRTProviderOptions CreateTensorWithDataAndDeleterAsOrtValue CreateValue
        CustomOpDomain_Add DeviceEpIncompatibilityDetails_GetErrorCode DeviceEpIncompatibilityDetails_GetNotes
        DeviceEpIncompatibilityDetails_GetReasonsBitmask EnableOrtCustomOps EnableProfiling EpAssignedNode_GetDomain
        EpAssignedNode_GetName EpAssignedNode_GetOperatorType EpAssignedSubgraph_GetEpName EpAssignedSubgraph_GetNodes
        FillSparseTensorBlockSparse FillSparseTensorCoo FillSparseTensorCsr FillStringTensor FillStringTensorElement
        GetBoundOutputNames GetCANNProviderOptionsAsString GetCUDAProviderOptionsAsString GetCUDAProviderOptionsByName
        GetCompatibilityInfoFromModel GetCompatibilityInfoFromModelBytes GetCurrentGpuDeviceId GetDenotationFromTypeInfo
        GetDnnlProviderOptionsAsString GetExecutionProviderApi GetHardwareDeviceEpIncompatibilityDetails
        GetHardwareDevices GetMapKeyType GetMapValueType GetModelCompatibilityForEpDevices GetNumHardwareDevices
        GetOpaqueValue GetOptionalContainedTypeInfo GetROCMProviderOptionsAsString GetResizedStringTensorElementBuffer
        GetSequenceElementType GetSessionOptionsConfigEntries GetSharedAllocator GetSparseTensorFormat
        GetSparseTensorIndices GetSparseTensorIndicesTypeShape GetSparseTensorValues GetSparseTensorValuesTypeAndShape
        GetStringTensorContent GetStringTensorDataLength GetStringTensorElement GetStringTensorElementLength
        GetTensorRTProviderOptionsAsString GetTensorRTProviderOptionsByName GetValue GetValueCount GetValueInfoName
        GetValueInfoTypeInfo Graph_GetGraphView Graph_GetInitializers Graph_GetInputs Graph_GetModelMetadata
        Graph_GetModelPath Graph_GetName Graph_GetNodes Graph_GetNumInitializers Graph_GetNumInputs Graph_GetNumNodes
        Graph_GetNumOperatorSets Graph_GetNumOutputs Graph_GetOnnxIRVersion Graph_GetOperatorSets Graph_GetOutputs
        Graph_GetParentNode HasSessionConfigEntry InvokeOp IsSparseTensor KernelContext_GetAllocator
        KernelContext_GetGPUComputeStream KernelContext_GetInput KernelContext_GetInputCount KernelContext_GetLogger
        KernelContext_GetOutput KernelContext_GetOutputCount KernelContext_GetResource KernelContext_GetScratchBuffer
        KernelContext_ParallelFor KernelInfoGetAllocator KernelInfoGetAttributeArray_float
        KernelInfoGetAttributeArray_int64 KernelInfoGetAttribute_float KernelInfoGetAttribute_int64
        KernelInfoGetAttribute_string KernelInfoGetAttribute_tensor KernelInfoGetConstantInput_tensor
        KernelInfo_GetConfigEntries KernelInfo_GetInputCount KernelInfo_GetInputName KernelInfo_GetInputTypeInfo
        KernelInfo_GetLogger KernelInfo_GetNodeName KernelInfo_GetOperatorDomain KernelInfo_GetOperatorSinceVersion
        KernelInfo_GetOperatorType KernelInfo_GetOutputCount KernelInfo_GetOutputName KernelInfo_GetOutputTypeInfo
        Logger_GetLoggingSeverityLevel Node_GetAttributeByName Node_GetAttributes Node_GetDomain Node_GetEpName
        Node_GetGraph Node_GetId Node_GetImplicitInputs Node_GetInputs Node_GetName Node_GetNumAttributes
        Node_GetNumImplicitInputs Node_GetNumInputs Node_GetNumOutputs Node_GetNumSubgraphs Node_GetOperatorType
        Node_GetOutputs Node_GetSinceVersion Node_GetSubgraphs OpAttr_GetName OpAttr_GetTensorAttributeAsOrtValue
        OpAttr_GetType ReadOpAttr RegisterAllocator RegisterCustomOpsLibrary RegisterCustomOpsLibrary_V2
        RegisterCustomOpsUsingFunction RegisterExecutionProviderLibrary ReleaseSharedAllocator
        RunOptionsAddActiveLoraAdapter SessionEndProfiling SessionGetEpDeviceForInputs SessionGetEpDeviceForOutputs
        SessionGetOverridableInitializerName SessionGetOverridableInitializerTypeInfo SessionGetProfilingStartTimeNs
        SessionOptionsAppendExecutionProvider SessionOptionsAppendExecutionProvider_CANN
        SessionOptionsAppendExecutionProvider_CUDA SessionOptionsAppendExecutionProvider_CUDA_V2
        SessionOptionsAppendExecutionProvider_Dnnl SessionOptionsAppendExecutionProvider_MIGraphX
        SessionOptionsAppendExecutionProvider_OpenVINO SessionOptionsAppendExecutionProvider_OpenVINO_V2
        SessionOptionsAppendExecutionProvider_ROCM SessionOptionsAppendExecutionProvider_TensorRT
        SessionOptionsAppendExecutionProvider_TensorRT_V2 SessionOptionsAppendExecutionProvider_V2
        SessionOptionsAppendExecutionProvider_VitisAI SessionOptionsSetCustomCreateThreadFn
        SessionOptionsSetCustomJoinThreadFn SessionOptionsSetCustomThreadCreationOptions
        SessionOptionsSetLoadCancellationFlag Session_GetEpGraphAssignmentInfo SetCurrentGpuDeviceId SetEpDynamicOptions
        SetGlobalCustomCreateThreadFn SetGlobalCustomJoinThreadFn SetGlobalCustomThreadCreationOptions
        SetOptimizedModelFilePath ShapeInferContext_GetAttribute ShapeInferContext_GetInputCount
        ShapeInferContext_GetInputTypeShape ShapeInferContext_SetOutputTypeShape UnregisterAllocator
        UnregisterExecutionProviderLibrary UpdateCANNProviderOptions UpdateCUDAProviderOptions
        UpdateCUDAProviderOptionsWithValue UpdateDnnlProviderOptions UpdateROCMProviderOptions
        UpdateTensorRTProviderOptions UpdateTensorRTProviderOptionsWithValue UseBlockSparseIndices UseCooIndices
        UseCsrIndices ValueInfo_GetExternalInitializerInfo ValueInfo_GetInitializerValue ValueInfo_GetValueConsumers
        ValueInfo_GetValueNumConsumers ValueInfo_GetValueProducer ValueInfo_IsConstantInitializer
        ValueInfo_IsFromOuterScope ValueInfo_IsGraphOutput ValueInfo_IsOptionalGraphInput ValueInfo_IsRequiredGraphInput
    }
}
