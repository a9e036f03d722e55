// Reads a .safetensors file: the length of a header, the header in JSON, and then the tensors' bytes.

/** Gives a function from a tensor's name and shape to its float32 bytes. */
export function readSafetensors(file) {
  let start, header;
  try {
    start = 8 + Number(new DataView(file).getBigUint64(0, true));
    header = JSON.parse(new TextDecoder().decode(new Uint8Array(file, 8, start - 8)));
  } catch {
    throw new Error("The weights are not a safetensors file. Is it a Git LFS pointer, or an error page?");
  }
  return (name, shape) => {
    const tensor = header[name];
    if (tensor?.dtype !== "F32" || `${tensor.shape}` !== `${shape}`) {
      throw new Error(`The weights are not all-MiniLM-L6-v2's: they have no float32 ${name} of shape [${shape}].`);
    }
    const [from, to] = tensor.data_offsets;
    if (start + to > file.byteLength) throw new Error(`The weights' file is cut short: it ends before ${name} does.`);
    return new Uint8Array(file, start + from, to - from);
  };
}
