/** The view's half of jupyter/protocol.py. */

/** Every request's parameters and result. The files in src/generated add the entries. */
// eslint-disable-next-line @typescript-eslint/no-empty-object-type
export interface Requests {}

export type RequestName = keyof Requests;
export type Params<Name extends RequestName> = Requests[Name]["params"];
export type Result<Name extends RequestName> = Requests[Name]["result"];

const TYPED_ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
};
type Dtype = keyof typeof TYPED_ARRAYS;

/** A numpy array, in row-major order. */
export interface NdArray {
  shape: number[];
  data: InstanceType<(typeof TYPED_ARRAYS)[Dtype]>;
}

export type Buffer = ArrayBuffer | ArrayBufferView;

const NON_FINITE: Record<string, number> = { nan: NaN, inf: Infinity, "-inf": -Infinity };

/** A copy that starts at offset 0, as typed arrays of wide elements require. */
export function copyBytes(buffer: Buffer): Uint8Array<ArrayBuffer> {
  return ArrayBuffer.isView(buffer)
    ? new Uint8Array(buffer.buffer, buffer.byteOffset, buffer.byteLength).slice()
    : new Uint8Array(buffer).slice();
}

/** Puts NaN, infinities, bytes and arrays back where `encode` took them out. */
export function decode(value: unknown, buffers: Buffer[] = []): unknown {
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map((element) => decode(element, buffers));
  const marked = value as { $float?: string; $buffer?: number; dtype?: Dtype; shape?: number[] };
  if (typeof marked.$float === "string") return NON_FINITE[marked.$float];
  if (typeof marked.$buffer === "number") {
    const bytes = copyBytes(buffers[marked.$buffer]);
    if (!marked.dtype) return bytes;
    return { shape: marked.shape, data: new TYPED_ARRAYS[marked.dtype](bytes.buffer) };
  }
  return Object.fromEntries(
    Object.entries(value).map(([key, element]) => [key, decode(element, buffers)]),
  );
}

/** A request that failed. The message is fit to show as it is. */
export class RequestError extends Error {
  constructor(
    message: string,
    /** The Python exception's class, or `KernelGone`. */
    override readonly name: string,
    readonly traceback = "",
  ) {
    super(message);
  }
}
