"""What each of TensorFlow's ops does that is stateful or takes a path. All other ops only compute.

Each word in the lists is a regular expression for whole op names. Those for harmless ops hold no wildcard, so that an
op of a later TensorFlow is refused until someone has read its kernel and listed it here.
"""

import functools
import re
from typing import Any

import tensorflow as tf

from tfops.graph.nodes import registered_op

READS_FILES, WRITES_FILES = "reads files", "writes files"
CHANGES_STATE, HARMLESS = "changes a variable, table, queue or iterator", "is harmless"
UNKNOWN = "is stateful or takes a path, and is not known to be harmless"

_UNSAFE = {
    READS_FILES: """
        ReadFile  MatchingFiles  ImmutableConst  RecordInput  ReaderRead(UpTo)?(V2)?  Skipgram
        Restore(V2|Slice)?  DTensorRestoreV2  LoadAndRemapMatrix  GenerateVocabRemapping
        InitializeTableFromTextFile(V2)?  FixedUnigramCandidateSampler  DecodeProtoV2  EncodeProto
        (Experimental)?(TextLine|TFRecord|FixedLengthRecord|CSV|Sql|LMDB|MatchingFiles)Dataset(V2)?
        (Load|ListSnapshotChunks|SnapshotChunk)Dataset  Snapshot(Nested)?DatasetReader  InitializeTRTResource
    """,
    WRITES_FILES: """
        WriteFile  PrintV2  Save(V2|Slices)?  MergeV2Checkpoints  FileSystemSetConfiguration
        (Save|Cache|Snapshot)Dataset(V2)?  (Experimental)?DatasetToTFRecord  DistributedSave
        CreateSummary(File|Db)Writer  (Flush|Close)SummaryWriter  StatsAggregatorSetSummaryWriter  ImportEvent
        Write(Audio|Graph|Histogram|Image|RawProto|Scalar)?Summary
        DebugIdentity(V2|V3)?  DebugNanCount  DebugNumericSummary  DumpTensor  CalibrationStatisticsSaver
        StoreMinibatchStatisticsInFdo  SerializeTRTResource
    """,
    "calls Python": "PyFunc(Stateless)?  EagerPyFunc",
    "calls native code by name": "XlaCustomCall(V2)?",
    "uses the network": "DataServiceDataset(V[234])?  RegisterDataset(V2)?  (Try|Delete)?Rpc.*",
    "runs a graph that is hidden in a string": "DatasetFromGraph  MlirPassthroughOp  TRTEngineOp",
    "ends the process": "Abort  WorkerHeartbeat",
    "talks to a TPU": """
        .*TPU.*  (In|Out)feed.*  ComputeDedupData.*  XlaSparseCore.*  UpdateTaskIdAndGlobalCoreArray  GlobalIterId
        _?Xla(HostCompute|SendToHost|RecvFromHost|SendFromHost|RecvAtHost).*  _XlaCompileMlirPlaceholderProgramKey
    """,
}

RUN_ON_IMPORT = frozenset({"DebugIdentity", "DebugNanCount", "DebugNumericSummary", "DatasetFromGraph"})
"""Unsafe ops that act at once and are not marked stateful, so TensorFlow may run them just to infer a shape."""

_OPTIMIZERS = (
    "(AdaMax|Adadelta|Adagrad|AdagradDA|AdagradV2|Adam|AdamWithAmsgrad|AddSign|CenteredRMSProp|Ftrl|FtrlV2"
    "|GradientDescent|KerasMomentum|Momentum|PowerSign|ProximalAdagrad|ProximalGradientDescent|RMSProp)"
)

_CHANGES_STATE = {
    "variables": f"""
        Assign(Add|Sub)?(VariableOp)?  AssignVariableXlaConcatND  (Resource)?(StridedSliceAssign|CountUpTo)
        (Resource)?Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update)  (Resource)?(Sparse)?Apply{_OPTIMIZERS}
        SdcaShrinkL1  NegTrain  DestroyResourceOp
    """,
    "generators, whose state is a variable": """
        Rng(ReadAnd)?Skip  Stateful(RandomBinomial|StandardNormal(V2)?|TruncatedNormal|Uniform(Int|FullInt)?)
    """,
    "tables": "LookupTable(Insert|Remove|Import)(V2)?  InitializeTable(V2|FromDataset)?",
    "queues and their kin": """
        Queue(Enqueue(Many)?|Dequeue(Many|UpTo)?|Close)(V2)?  Barrier(InsertMany|TakeMany|Close)
        Stage  Unstage  StageClear  (Ordered)?Map(Stage|Unstage|UnstageNoKey|Clear)
        (Resource|Sparse)?Accumulator(ApplyGradient|TakeGradient|SetGlobalStep)
        Add(Many)?SparseToTensorsMap  TakeManySparseFromTensorsMap  Reader(Reset|RestoreState)(V2)?
    """,
    "iterators": """
        MakeIterator  IteratorGetNext(Sync|AsOptional)?  DeserializeIterator  MultiDeviceIterator(Init|GetNextFromShard)
    """,
    "boosted trees": """
        BoostedTrees(Create|Deserialize)Ensemble  BoostedTreesUpdateEnsemble(V2)?  BoostedTreesCenterBias
        BoostedTreesCreateQuantileStreamResource  BoostedTreesFlushQuantileSummaries
        BoostedTreesQuantileStreamResource(AddSummaries|Deserialize|Flush)
    """,
}

_HARMLESS = {
    "calls and control flow, whose functions are searched in their turn": """
        StatefulPartitionedCall  RemoteCall  _?(If|While)  Case  DeviceIndex  _(Device)?(Arg|Retval)  RiscWhile
        Ref(Enter|Exit|Identity|Merge|NextIteration|Select|Switch)
    """,
    "XLA": "Xla(CallModule|If|While|Launch|Dequantize|Send|Recv)  _Xla(Compile|Run|AotOnlyVarHandleOp)",
    "checks and logs": "Assert  Print  CheckNumerics(V2)?  DebugGradientRefIdentity  Timestamp  IsTensorFloat32Enabled",
    "random numbers": """
        Random(Uniform|UniformInt|StandardNormal|Gamma|Poisson|PoissonV2|Shuffle|Crop)  (Parameterized)?TruncatedNormal
        Multinomial  NonDeterministicInts  StatelessRandomGetAlg  SampleDistortedBoundingBox(V2)?
        (All|Uniform|LogUniform|LearnedUnigram|ThreadUnsafeUnigram)CandidateSampler
    """,
    "making and reading variables": """
        Variable(V2)?  VarHandleOp  _VarHandlesOp  (Destroy)?TemporaryVariable  VariableShape  DisableCopyOnRead
        ReadVariableOp  _ReadVariablesOp  ReadVariableXlaSplitND  ResourceGather(Nd)?
        VarIsInitializedOp  IsVariableInitialized  MutexV2  MutexLock  ConsumeMutexLock
    """,
    "making and reading tables": """
        (Anonymous)?(HashTable|MutableHashTable|MutableHashTableOfTensors|MutableDenseHashTable)(V2)?
        LookupTable(Find|Size|Export)(V2)?
    """,
    "making and reading queues and their kin": """
        (FIFO|PaddingFIFO|Priority|RandomShuffle)Queue(V2)?  FakeQueue  Queue(Size|IsClosed)(V2)?
        Barrier(ReadySize|IncompleteSize)?  Stage(Peek|Size)  (Ordered)?Map(Peek|Size|IncompleteSize)
        (Resource|Sparse)?ConditionalAccumulator  (Resource)?AccumulatorNumAccumulated
    """,
    "readers and writers, until something is read or written": """
        (FixedLengthRecord|Identity|LMDB|TextLine|TFRecord|WholeFile)Reader(V2)?  SummaryWriter
        Reader(NumRecordsProduced|NumWorkUnitsCompleted|SerializeState)(V2)?
    """,
    "datasets in memory": """
        (Tensor|TensorSlice|SparseTensorSlice|List|Range|Generator|Reduce|GlobalShuffle)Dataset  DatasetToSingleElement
        (Experimental)?(Random|GroupByReducer|ThreadPool|SetStatsAggregator)Dataset  RandomDatasetV2
        ShuffleDatasetV[23]  ShuffleAndRepeatDatasetV2  DummyIterationCounter
        (Anonymous|Dummy|Delete)(MemoryCache|SeedGenerator|RandomSeedGenerator)
        (Experimental)?(ThreadPoolHandle|StatsAggregatorHandle|StatsAggregatorSummary)  StatsAggregatorHandleV2
    """,
    "making iterators": """
        (Anonymous)?(MultiDevice)?Iterator(V2|V3)?  OneShotIterator  Delete(MultiDevice)?Iterator  SerializeIterator
        (MultiDevice)?Iterator(To|From)StringHandle(V2)?  (Experimental)?IteratorGetDevice  IteratorGetModelProto
    """,
    "scratch memory": """
        TensorArray(Close|Concat|Gather|Grad|Pack|Read|Scatter|Size|Split|Unpack|Write)?(V2|V3)?
        TensorArrayGradWithShape  Stack(Push|Pop|Close)?(V2)?  GetSessionHandle(V2)?  (Get|Delete)SessionTensor
        Empty  DeepCopy  GuaranteeConst  _ParallelConcatStart  _ScopedAllocator(Concat|Split)?
    """,
    "moving tensors between this process's devices": """
        _?(Host)?(Send|Recv)  SyncDevice  AllToAll  CrossReplicaSum  _?Nccl(AllReduce|Reduce|Broadcast)(Send|Recv)?
        Collective(AllToAll|AssignGroup|BcastRecv|BcastSend|Gather|Permute|Reduce|ReduceScatter)(V2|V3)?
        CollectiveInitializeCommunicator
    """,
    "arithmetic that keeps a workspace": """
        CudnnRNN(Backprop)?(V2|V3)?  ConvertToCooTensor  GetMinibatch(Splits|esInCsr)WithPhysicalReplica
        CustomAggregator  CreateTRTResourceHandle  GetCalibrationDataOp
    """,
    "reading boosted trees": """
        BoostedTrees(Predict|TrainingPredict|ExampleDebugOutputs|GetEnsembleStates|SerializeEnsemble)
        BoostedTrees(Ensemble|QuantileStream)ResourceHandleOp  BoostedTreesQuantileStreamResourceGetBucketBoundaries
        IsBoostedTrees(Ensemble|QuantileStreamResource)Initialized
    """,
    "text that is only named like a path": "(Static)?Regex(FullMatch|Replace)",
    "TensorFlow's own test ops": """
        Resource(Create|Using|Initialized)Op  StubResourceHandleOp  MakeWeakResourceHandle  IsResourceHandleRefCounting
        Sleep(Identity)?Op  DevicePlacementOp  DtypeWithDefaultOp  TestAttr  GraphDefVersion  RequiresOlderGraphVersion
        RefIn  TwoRefsIn  RefInput(FloatInput|IntInput|FloatInputIntOutput)
    """,
}

_LISTS = {**_UNSAFE, CHANGES_STATE: " ".join(_CHANGES_STATE.values()), HARMLESS: " ".join(_HARMLESS.values())}

_PATH_WORDS = re.compile(
    r"file|path|folder|pattern|ckpt|checkpoint|address|location|descriptor_source|memory_region"
    r"|dir(ectory)?s?$|(^|_)ur[il]s?$|prefix"
)


@functools.cache
def listed_effect(op: str) -> str | None:
    """What the lists say that this op does. None if it is in none of them."""
    for what, patterns in _LISTS.items():
        if re.fullmatch("|".join(patterns.split()), op):
            return what
    return None


def effect(op: str) -> str:
    """`HARMLESS`, `CHANGES_STATE`, or the reason to refuse an op. One that TensorFlow lacks cannot run at all."""
    op_def = registered_op(op)
    if op_def is None:
        return HARMLESS
    return listed_effect(op) or (UNKNOWN if _needs_listing(op) else HARMLESS)


@functools.cache
def _needs_listing(op: str) -> bool:
    op_def = registered_op(op)
    is_stateful = op_def.is_stateful or any(argument.is_ref for argument in op_def.input_arg)
    texts = [attribute.name for attribute in op_def.attr if attribute.type in ("string", "list(string)")]
    return is_stateful or bool(path_inputs(op_def)) or any(map(_PATH_WORDS.search, texts))


def path_inputs(op_def: Any) -> list[int]:
    """The positions of the inputs that are named like a path."""
    arguments = enumerate(op_def.input_arg)
    return [n for n, argument in arguments if argument.type == tf.string and _PATH_WORDS.search(argument.name)]
