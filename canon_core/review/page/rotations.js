// Rotation matrices, as arrays of three rows.

export const IDENTITY = [[1, 0, 0], [0, 1, 0], [0, 0, 1]];

export const isSameRotation = (a, b) => a.every((row, i) => row.every((value, j) => Math.abs(value - b[i][j]) < 1e-10));

/** Return `rotation` followed by a rotation of `degrees` about `axis` ("x", "y" or "z"). Multiples of 90° are exact. */
export function rotateAboutAxis(rotation, axis, degrees) {
  const radians = (degrees * Math.PI) / 180;
  const [cosine, sine] = [Math.cos(radians), Math.sin(radians)].map((value) => (degrees % 90 ? value : Math.round(value)));
  const [first, second] = [1, 2].map((offset) => ("xyz".indexOf(axis) + offset) % 3);
  return rotation
    .with(first, rotation[first].map((value, column) => cosine * value - sine * rotation[second][column]))
    .with(second, rotation[first].map((value, column) => sine * value + cosine * rotation[second][column]));
}
