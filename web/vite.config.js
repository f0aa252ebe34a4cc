import { defineConfig } from "vite";
import { VitePWA } from "vite-plugin-pwa";

const teal = "#0b6e69";
const icon = (...sizes) => ({ sizes, padding: 0 });

export default defineConfig({
  base: "./",
  build: { outDir: "../mapfit/service/web", emptyOutDir: true },
  oxc: { jsx: { runtime: "automatic", importSource: "preact" } },
  worker: { format: "es" },
  plugins: [
    VitePWA({
      registerType: "autoUpdate",
      injectRegister: "script-defer",
      manifest: { name: "mapfit", short_name: "mapfit", theme_color: teal, background_color: teal },
      pwaAssets: {
        image: "public/icon.svg",
        preset: { transparent: icon(192, 512), maskable: icon(512), apple: icon(180) },
      },
      workbox: {
        globPatterns: ["**/*.{html,js,css,svg,png,wasm}"],
        maximumFileSizeToCacheInBytes: 32 << 20,
        navigateFallback: null,
      },
    }),
  ],
});
