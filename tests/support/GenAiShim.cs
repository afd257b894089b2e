// Stands in for Microsoft's C# binding of onnxruntime-genai, on the C API of the Python wheel's library.
// GENAI_LIB names that library, and ORT_LIB_PATH names onnxruntime's.
// Each public member has the signature that it has in Microsoft's binding. Add none that the binding lacks.
using System;
using System.Linq;
using System.Runtime.InteropServices;

namespace Microsoft.ML.OnnxRuntimeGenAI
{
    internal static unsafe class Native
    {
        private static readonly nint Library = NativeLibrary.Load(Environment.GetEnvironmentVariable("GENAI_LIB"));

        public static nint Function(string name) => NativeLibrary.GetExport(Library, "Oga" + name);

        public static nint Call(string name, nint a = 0, nint b = 0, nint c = 0, nint d = 0) =>
            ((delegate* unmanaged<nint, nint, nint, nint, nint>)Function(name))(a, b, c, d);

        public static void Check(nint result)
        {
            if (result != 0)
                throw new OnnxRuntimeGenAIException(Marshal.PtrToStringUTF8(Call("ResultGetError", result)));
        }

        public static void Do(string name, nint a, nint b = 0, nint c = 0, nint d = 0) => Check(Call(name, a, b, c, d));

        // Calls a function whose last parameter receives its result.
        public static nint Get(string name, params nint[] arguments)
        {
            nint result;
            nint[] all = [.. arguments, (nint)(&result), 0, 0, 0];
            Do(name, all[0], all[1], all[2], all[3]);
            return result;
        }

        public static nint Text(string text) => Marshal.StringToCoTaskMemUTF8(text ?? "");

        public static ReadOnlySpan<int> Row(string name, nint owner, ulong row) =>
            new((int*)Call(name + "Data", owner, (nint)row), (int)Call(name + "Count", owner, (nint)row));
    }

    // Using an object after Dispose is an error here, where the binding would crash.
    public abstract class Owner : IDisposable
    {
        private readonly string _kind;
        private nint _handle;

        private protected Owner(string kind, nint handle) => (_kind, _handle) = (kind, handle);

        internal nint Handle => _handle != 0 ? _handle : throw new ObjectDisposedException(_kind);

        public void Dispose()
        {
            if (_handle != 0)
                Native.Call("Destroy" + _kind, _handle);
            _handle = 0;
        }
    }

    public class OnnxRuntimeGenAIException : Exception
    {
        internal OnnxRuntimeGenAIException(string message) : base(message) { }
    }

    // onnxruntime-genai reports any object that was not disposed by now on stderr.
    public class OgaHandle : IDisposable
    {
        public void Dispose() => Native.Call("Shutdown");
    }

    public class Config(string modelPath) : Owner("Config", Native.Get("CreateConfig", Native.Text(modelPath)))
    {
        public void ClearProviders() => Native.Do("ConfigClearProviders", Handle);
        public void AppendProvider(string provider) => Native.Do("ConfigAppendProvider", Handle, Native.Text(provider));
        public void Overlay(string json) => Native.Do("ConfigOverlay", Handle, Native.Text(json));
    }

    public class Model(Config config) : Owner("Model", Native.Get("CreateModelFromConfig", config.Handle));

    public class Sequences : Owner
    {
        internal Sequences() : base("Sequences", Native.Get("CreateSequences")) { }

        public ReadOnlySpan<int> this[ulong sequenceIndex] =>
            sequenceIndex < (ulong)Native.Call("SequencesCount", Handle)
                ? Native.Row("SequencesGetSequence", Handle, sequenceIndex)
                : throw new ArgumentOutOfRangeException(nameof(sequenceIndex));
    }

    public class Tokenizer(Model model) : Owner("Tokenizer", Native.Get("CreateTokenizer", model.Handle))
    {
        public Sequences Encode(string str)
        {
            var sequences = new Sequences();
            Native.Do("TokenizerEncode", Handle, Native.Text(str), sequences.Handle);
            return sequences;
        }

        public TokenizerStream CreateStream() => new(Native.Get("CreateTokenizerStream", Handle));
    }

    public class TokenizerStream : Owner
    {
        internal TokenizerStream(nint handle) : base("TokenizerStream", handle) { }

        public string Decode(int token) => Marshal.PtrToStringUTF8(Native.Get("TokenizerStreamDecode", Handle, token));
    }

    public unsafe class GeneratorParams(Model model)
        : Owner("GeneratorParams", Native.Get("CreateGeneratorParams", model.Handle))
    {
        public void SetSearchOption(string searchOption, double value)
        {
            var set = (delegate* unmanaged<nint, nint, double, nint>)Native.Function("GeneratorParamsSetSearchNumber");
            Native.Check(set(Handle, Native.Text(searchOption), value));
        }

        public void SetSearchOption(string searchOption, bool value) =>
            Native.Do("GeneratorParamsSetSearchBool", Handle, Native.Text(searchOption), value ? 1 : 0);

        public void SetGuidance(string type, string data, bool enableFFTokens = false) =>
            Native.Do(
                "GeneratorParamsSetGuidance", Handle, Native.Text(type), Native.Text(data), enableFFTokens ? 1 : 0);
    }

    public unsafe class Generator(Model model, GeneratorParams generatorParams)
        : Owner("Generator", Native.Get("CreateGenerator", model.Handle, generatorParams.Handle))
    {
        public void AppendTokens(ReadOnlySpan<int> inputIDs)
        {
            fixed (int* first = inputIDs)
                Native.Do("Generator_AppendTokens", Handle, (nint)first, inputIDs.Length);
        }

        public void RewindTo(ulong newLength) => Native.Do("Generator_RewindTo", Handle, (nint)newLength);

        public void SetModelInput(string name, Tensor value) =>
            Native.Do("Generator_SetModelInput", Handle, Native.Text(name), value.Handle);

        public void SetInputs(NamedTensors namedTensors) =>
            Native.Do("Generator_SetInputs", Handle, namedTensors.Handle);

        public ulong TokenCount() => (ulong)Native.Call("Generator_TokenCount", Handle);
        public bool IsDone() => (byte)Native.Call("Generator_IsDone", Handle) != 0;
        public void GenerateNextToken() => Native.Do("Generator_GenerateNextToken", Handle);
        public ReadOnlySpan<int> GetSequence(ulong index) => Native.Row("Generator_GetSequence", Handle, index);

        public Tensor GetOutput(string outputName) =>
            new(Native.Get("Generator_GetOutput", Handle, Native.Text(outputName)));
    }

    public enum ElementType : long { undefined, float32, float16 = 10 }

    public unsafe class Tensor : Owner
    {
        public Tensor(IntPtr data, long[] shape, ElementType type) : this(Create(data, shape, type)) { }

        internal Tensor(nint handle) : base("Tensor", handle) { }

        public ElementType Type() => (ElementType)(int)Native.Get("TensorGetType", Handle);

        public long[] Shape()
        {
            long[] shape = new long[Native.Get("TensorGetShapeRank", Handle)];
            fixed (long* first = shape)
                Native.Do("TensorGetShape", Handle, (nint)first, shape.Length);
            return shape;
        }

        public ReadOnlySpan<T> GetData<T>() =>
            new((void*)Native.Get("TensorGetData", Handle), (int)Shape().Aggregate((a, b) => a * b));

        private static nint Create(nint data, long[] shape, ElementType type)
        {
            var create = (delegate* unmanaged<nint, long*, nint, ElementType, nint*, nint>)
                Native.Function("CreateTensorFromBuffer");
            nint handle;
            fixed (long* first = shape)
                Native.Check(create(data, first, shape.Length, type, &handle));
            return handle;
        }
    }

    public class NamedTensors : Owner
    {
        internal NamedTensors(nint handle) : base("NamedTensors", handle) { }
    }

    public unsafe class Images : Owner
    {
        private Images(nint handle) : base("Images", handle) { }

        public static Images Load(string[] imagePaths)
        {
            fixed (nint* first = imagePaths.Select(Native.Text).ToArray())
            {
                nint paths = Native.Get("CreateStringArrayFromStrings", (nint)first, imagePaths.Length);
                var images = new Images(Native.Get("LoadImages", paths));
                Native.Call("DestroyStringArray", paths);
                return images;
            }
        }
    }

    public class MultiModalProcessor(Model model)
        : Owner("MultiModalProcessor", Native.Get("CreateMultiModalProcessor", model.Handle))
    {
        public NamedTensors ProcessImages(string prompt, Images images) =>
            new(Native.Get("ProcessorProcessImages", Handle, Native.Text(prompt), images.Handle));
    }
}

namespace Microsoft.ML.OnnxRuntime
{
    using Microsoft.ML.OnnxRuntimeGenAI;

    public enum OrtLoggingLevel { ORT_LOGGING_LEVEL_WARNING = 2, ORT_LOGGING_LEVEL_ERROR = 3 }

    public struct EnvironmentCreationOptions
    {
        public OrtLoggingLevel? logLevel;
    }

    public sealed unsafe class OrtEnv
    {
        // Places in the C API's table of functions.
        private const int CreateEnv = 3, DisableTelemetry = 6;
        private const int ApiVersion = 14;
        private static OrtEnv _only;
        private readonly nint* _api;
        private readonly nint _handle;

        private OrtEnv(OrtLoggingLevel? level)
        {
            nint library = NativeLibrary.Load(Environment.GetEnvironmentVariable("ORT_LIB_PATH"));
            nint* apiBase = ((delegate* unmanaged<nint*>)NativeLibrary.GetExport(library, "OrtGetApiBase"))();
            _api = ((delegate* unmanaged<uint, nint*>)apiBase[0])(ApiVersion);
            var create = (delegate* unmanaged<OrtLoggingLevel, nint, nint*, nint>)_api[CreateEnv];
            nint handle;
            Check(create(level ?? OrtLoggingLevel.ORT_LOGGING_LEVEL_WARNING, Native.Text("C#"), &handle));
            _handle = handle;
        }

        public static bool IsCreated => _only is not null;

        public static OrtEnv Instance() => _only ??= new OrtEnv(null);

        public static OrtEnv CreateInstanceWithOptions(ref EnvironmentCreationOptions options) =>
            IsCreated ? throw new InvalidOperationException() : _only = new OrtEnv(options.logLevel);

        public void DisableTelemetryEvents() =>
            Check(((delegate* unmanaged<nint, nint>)_api[DisableTelemetry])(_handle));

        public void RegisterExecutionProviderLibrary(string registrationName, string libraryPath) =>
            throw new NotSupportedException("WebGPU is only compiled.");

        private static void Check(nint status)
        {
            if (status != 0)
                throw new InvalidOperationException("onnxruntime returned an error.");
        }
    }
}

namespace Microsoft.ML.OnnxRuntime.EP.WebGpu
{
    public static class WebGpuEp
    {
        public static string GetEpName() => throw new NotSupportedException("WebGPU is only compiled.");
        public static string GetLibraryPath() => throw new NotSupportedException("WebGPU is only compiled.");
    }
}
