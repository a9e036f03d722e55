// A range's expressions: a number, a size's name, or [operator, ...operands]. They mean what they do in Python,
// but dividing by zero gives zero.

// Each works on two Numbers, and on two BigInts.
const OPERATORS = {
  "+": (a, b) => a + b,
  "-": (a, b) => a - b,
  "*": (a, b) => a * b,
  "/": (a, b) => (b ? Number(a) / Number(b) : 0),
  "//": (a, b) => {
    if (!b) return 0;
    const quotient = (a - modulo(a, b)) / b;
    return typeof quotient === "bigint" ? quotient : Math.round(quotient);
  },
  "%": modulo,
  min: (a, b) => (b < a ? b : a),
  max: (a, b) => (b > a ? b : a),
  "<": (a, b) => Number(a < b),
  "==": (a, b) => Number(a === b),
};
const PRECEDENCE = { "<": 1, "==": 1, "+": 2, "-": 2, "*": 3, "/": 3, "//": 3, "%": 3 };

/** With the divisor's sign. */
function modulo(a, b) {
  const rest = b ? a % b : Number(a) % 1 && modulo(a, 1);
  return rest && rest < 0 !== b < 0 ? rest + b : rest;
}

export function evaluate(expr, sizes) {
  // Adding zero turns -0 into the 0 of Python's integers.
  return Number(exactly(expr, sizes)) + 0;
}

/** Its lowest 32 bits, since integers wrap in WGSL. */
export function wrapped(expr, sizes) {
  const value = exactly(expr, sizes);
  return typeof value === "bigint" ? Number(BigInt.asUintN(32, value)) : value;
}

function exactly(expr, sizes) {
  if (typeof expr === "number") return expr;
  if (typeof expr === "string") return sizes[expr];
  let value = exactly(expr[1], sizes);
  for (let place = 2; place < expr.length; place++) value = operate(OPERATORS[expr[0]], value, exactly(expr[place], sizes));
  return value;
}

/** Whole numbers past 2^53 are BigInts, as on the way to the multiplier that stands for a division. */
function operate(operator, a, b) {
  const [x, y] = [Number(a), Number(b)];
  const value = operator(x, y);
  const large = Math.max(Math.abs(x), Math.abs(y), Math.abs(value)) > Number.MAX_SAFE_INTEGER / 2;
  return large && Number.isInteger(x) && Number.isInteger(y) ? operator(BigInt(a), BigInt(b)) : value;
}

/** As a spec writes it, without spaces. `least` is the precedence under which it needs parentheses. */
export function exprText(expr, least = 0) {
  if (!Array.isArray(expr)) return String(expr).replaceAll(" ", "");
  const [operator, ...operands] = expr;
  const level = PRECEDENCE[operator];
  if (!level) return `${operator}(${operands.map((one) => exprText(one))})`;
  const text = operands.map((one, place) => exprText(one, level + Math.sign(place))).join(operator);
  return level < least ? `(${text})` : text;
}
