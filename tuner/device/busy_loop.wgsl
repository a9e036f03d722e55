// A chain of dependent operations, whose time follows the core clock and nothing else.
@group(0) @binding(0) var<storage, read_write> sink: array<u32>;

override STEPS: u32;

@compute @workgroup_size(64)
fn main(@builtin(local_invocation_index) lane: u32) {
  var x = lane + 1u;
  for (var step = 0u; step < STEPS; step++) {
    x ^= x << 13u;
    x ^= x >> 17u;
    x ^= x << 5u;
  }
  // A xorshift never reaches zero, but no compiler knows that.
  if (x == 0u) { sink[0] = x; }
}
