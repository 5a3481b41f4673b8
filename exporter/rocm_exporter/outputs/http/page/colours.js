// A container has one colour on every card, and keeps it unless it meets an older one that has it.

const HUES = [260, 55, 185, 345, 130, 305, 90, 20];
const LIGHTNESSES = [0.66, 0.82, 0.48]; // for each further round of the hues

const numbers = new Map(); // by container, the oldest first

export function colour(owner) {
  const number = numbers.get(owner);
  const round = Math.floor(number / HUES.length);
  const hue = HUES[number % HUES.length] + 7 * round;
  return `oklch(${LIGHTNESSES[round % LIGHTNESSES.length]} 0.15 ${hue})`;
}

export function assignColours(cards) {
  const groups = cards.map((card) => card.tenants.map((tenant) => tenant.owner));
  const present = new Set(groups.flat());
  const settled = new Map();
  for (const owner of new Set([...numbers.keys(), ...present])) {
    if (!present.has(owner)) continue;
    const neighbours = groups.filter((group) => group.includes(owner)).flat();
    const taken = new Set(neighbours.map((neighbour) => settled.get(neighbour)));
    const keepsItsOwn = numbers.has(owner) && !taken.has(numbers.get(owner));
    settled.set(owner, keepsItsOwn ? numbers.get(owner) : rarest(taken, [...settled.values()]));
    numbers.set(owner, settled.get(owner));
  }
}

function rarest(taken, inUse) {
  const all = [...Array(Math.max(HUES.length, taken.size + 1)).keys()];
  const uses = (number) => inUse.filter((each) => each === number).length;
  return all.filter((number) => !taken.has(number)).sort((a, b) => uses(a) - uses(b))[0];
}
