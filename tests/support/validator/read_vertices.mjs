// Prints, as JSON, the world-space vertices that three.js loads from each file, at fractions of its first clip.
// Usage: node read_vertices.mjs '[0, 0.5]' FILE...
import { readFileSync } from "node:fs";
import path from "node:path";
import * as THREE from "three";
import { MeshoptDecoder } from "three/addons/libs/meshopt_decoder.module.js";
import { FBXLoader } from "three/addons/loaders/FBXLoader.js";
import { GLTFLoader } from "three/addons/loaders/GLTFLoader.js";
import { OBJLoader } from "three/addons/loaders/OBJLoader.js";
import { PLYLoader } from "three/addons/loaders/PLYLoader.js";
import { STLLoader } from "three/addons/loaders/STLLoader.js";

const readBuffer = (file) => new Uint8Array(readFileSync(file)).buffer;

// Node has no DOM. Textures are skipped, and buffers are read from the disk or from their data URI.
globalThis.self = globalThis.window = globalThis;
THREE.TextureLoader.prototype.load = (url, onLoad) => {
  const texture = new THREE.Texture();
  onLoad?.(texture);
  return texture;
};
THREE.FileLoader.prototype.load = (url, onLoad) => {
  const isInline = url.startsWith("data:");
  onLoad(isInline ? new Uint8Array(Buffer.from(url.split(",")[1], "base64")).buffer : readBuffer(decodeURI(url)));
};

async function loadGltf(file) {
  const loader = new GLTFLoader().setMeshoptDecoder(MeshoptDecoder);
  const { scene, animations } = await loader.parseAsync(readBuffer(file), `${path.dirname(file)}/`);
  return Object.assign(scene, { animations });
}

const LOADERS = {
  ".fbx": (file) => new FBXLoader().parse(readBuffer(file), ""),
  ".glb": loadGltf,
  ".gltf": loadGltf,
  ".obj": (file) => new OBJLoader().parse(readFileSync(file, "utf8")),
  ".ply": (file) => new THREE.Mesh(new PLYLoader().parse(readBuffer(file))),
  ".stl": (file) => new THREE.Mesh(new STLLoader().parse(readBuffer(file))),
};

function listVertices(root) {
  const meshes = [];
  root.updateMatrixWorld(true);
  root.traverse((node) => node.isMesh && meshes.push(node));
  meshes.sort((first, second) => first.name.localeCompare(second.name));
  return meshes.flatMap((mesh) =>
    Array.from({ length: mesh.geometry.attributes.position.count }, (_, index) =>
      mesh.getVertexPosition(index, new THREE.Vector3()).applyMatrix4(mesh.matrixWorld).toArray(),
    ),
  );
}

async function sampleFile(file, fractions) {
  try {
    const root = await LOADERS[path.extname(file).toLowerCase()](file);
    const clip = root.animations[0];
    if (!clip) return [listVertices(root)];
    const mixer = new THREE.AnimationMixer(root);
    mixer.clipAction(clip).play();
    return fractions.map((fraction) => (mixer.setTime(fraction * clip.duration), listVertices(root)));
  } catch (error) {
    console.error(file, error);
    return null;
  }
}

const [fractions, ...files] = process.argv.slice(2);
const results = [];
for (const file of files) results.push(await sampleFile(file, JSON.parse(fractions)));
console.log(JSON.stringify(results));
