// Brings a result to the host with little delay.

const PIECE_BYTES = 2 ** 20;
const POLL_EVERY_MS = 0.1;
const POLL_FOR_MS = 20;

/**
 * Gives what `work` gives. An idle Chrome notices that the GPU has finished about 2 ms late, which is longer than a short
 * text takes, so this keeps asking. That occupies a core, and so it stops once the delay no longer matters.
 */
export async function polled(device, work) {
  let done = false;
  const result = work.finally(() => (done = true));
  const { port1, port2 } = new MessageChannel();
  const began = performance.now();
  let asked = began;
  // Unlike a timer, a message to oneself has no least delay.
  port1.onmessage = () => {
    const now = performance.now();
    if (done || now - began > POLL_FOR_MS) return port1.close();
    if (now - asked >= POLL_EVERY_MS) {
      device.queue.onSubmittedWorkDone();
      asked = now;
    }
    port2.postMessage(null);
  };
  port2.postMessage(null);
  return result;
}

/** Gives a function that submits an encoder, and then reads the first bytes of `source` into an array that it reuses. */
export function readerOf(device, source) {
  const host = new Float32Array(source.size / 4);
  const create = () => device.createBuffer({ size: PIECE_BYTES, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
  // In pieces, so that the page copies one while the browser fetches the next.
  const pieces = Array.from({ length: Math.ceil(source.size / PIECE_BYTES) }, create);
  return async (encoder, bytes) => {
    const read = async (piece, index) => {
      const [offset, commands] = [index * PIECE_BYTES, index ? device.createCommandEncoder() : encoder];
      const size = Math.min(PIECE_BYTES, bytes - offset);
      commands.copyBufferToBuffer(source, offset, piece, 0, size);
      device.queue.submit([commands.finish()]);
      await piece.mapAsync(GPUMapMode.READ, 0, size);
      host.set(new Float32Array(piece.getMappedRange(0, size)), offset / 4);
      piece.unmap();
    };
    await polled(device, Promise.all(pieces.slice(0, Math.ceil(bytes / PIECE_BYTES)).map(read)));
    return host;
  };
}
