// The camera of the large view, which a drag or the arrow keys orbit about the asset.

const DEFAULT_CAMERA = { azimuth: 35, elevation: 25 }; // degrees
const DEGREES_PER_PIXEL = 0.5;
const STEP_DEGREES = 5; // the angles are quantized, so that the browser's cache serves repeated views
const KEY_STEPS = { ArrowLeft: [15, 0], ArrowRight: [-15, 0], ArrowUp: [0, -15], ArrowDown: [0, 15] };

export const orbit = { camera: DEFAULT_CAMERA, isDragging: false };

export const resetCamera = () => (orbit.camera = DEFAULT_CAMERA);

function moveCamera(origin, azimuthOffset, elevationOffset) {
  const quantizeAngle = (degrees) => Math.round(degrees / STEP_DEGREES) * STEP_DEGREES;
  orbit.camera = {
    azimuth: ((quantizeAngle(origin.azimuth + azimuthOffset) % 360) + 360) % 360,
    elevation: Math.max(-90, Math.min(90, quantizeAngle(origin.elevation + elevationOffset))),
  };
}

/** Move the camera if `key` is an arrow key or Home, and return whether it is. */
export function handleOrbitKey(key) {
  if (key === "Home") resetCamera();
  else if (key in KEY_STEPS) moveCamera(orbit.camera, ...KEY_STEPS[key]);
  else return false;
  return true;
}

export function enableOrbitDrag(element, onChange) {
  let origin;
  element.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    origin = { ...orbit.camera, x: event.clientX, y: event.clientY };
    element.setPointerCapture(event.pointerId);
  });
  element.addEventListener("pointermove", ({ clientX, clientY }) => {
    if (!origin) return;
    orbit.isDragging = true;
    moveCamera(origin, (origin.x - clientX) * DEGREES_PER_PIXEL, (clientY - origin.y) * DEGREES_PER_PIXEL);
    onChange();
  });
  for (const type of ["pointerup", "pointercancel", "dblclick"]) {
    element.addEventListener(type, () => {
      [origin, orbit.isDragging] = [undefined, false];
      if (type === "dblclick") resetCamera();
      onChange();
    });
  }
}
